"""Reading `numpy.savez` files that may be damaged, within a bound on memory."""

import io
import math
import zipfile

from numpy.lib import format as npy

from stillwell.core.batches import Array

_MOST_ARRAYS = 1 << 16


def read_arrays(content: bytes, most_bytes: int) -> dict[str, Array]:
    """Raises ValueError. No size is believed before it has been checked."""
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            members = archive.infolist()
            if len(members) > _MOST_ARRAYS or sum(m.file_size for m in members) > most_bytes:
                raise ValueError(f"it unpacks to more than {most_bytes >> 20:,} MB")
            return {m.filename.removesuffix(".npy"): _read(archive, m) for m in members}
    except ValueError:
        raise
    except Exception as error:  # zipfile and NumPy have a dozen kinds for a bad byte
        raise ValueError(f"it is no archive of arrays ({type(error).__name__})") from None


def _read(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Array:
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError("it is compressed in another way")  # which zipfile unpacks with no bound
    with archive.open(member) as file:
        if npy.read_magic(file) != (1, 0):
            raise ValueError(f"{member.filename} is of another version")
        shape, _, dtype = npy.read_array_header_1_0(file)
        if (
            not dtype.itemsize
            or math.prod(shape) * dtype.itemsize != member.file_size - file.tell()
        ):
            raise ValueError(f"{member.filename} is not of the size that it claims")
        file.seek(0)
        return npy.read_array(file, allow_pickle=False)
