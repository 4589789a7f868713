import pytest

from trainer.history.read import ReadOptions, read_history


@pytest.fixture
def read(tmp_path):
    """Reads texts or bytes as the files of one history. A dict gives the files' names."""

    def read(*contents, timezone="UTC", **options):
        named = contents[0] if isinstance(contents[0], dict) else None
        paths = []
        for name, content in (named or {f"{i}.csv": c for i, c in enumerate(contents)}).items():
            paths.append(tmp_path / name)
            paths[-1].write_bytes(content.encode() if isinstance(content, str) else content)
        return read_history(paths, ReadOptions(timezone=timezone, **options))

    return read
