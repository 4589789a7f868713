"""From a file of any form to a `RawTable` of named columns."""
