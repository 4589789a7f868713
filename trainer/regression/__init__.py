"""Estimating virtual sensors from physical ones."""
