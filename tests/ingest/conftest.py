import pytest

from metercast import read


@pytest.fixture
def file(tmp_path):
    """Write a file from its lines, or from its bytes."""

    def write(content, name="meter.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        text = content if isinstance(content, str | bytes) else "\n".join(content) + "\n"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    return write


@pytest.fixture
def read_lines(file):
    return lambda lines, **options: read(file(lines), **options)
