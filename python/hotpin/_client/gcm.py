"""AES-128-GCM from OpenSSL, which Python's own hashlib links to.

The ssl module would move only 16 KiB in a call, and wait for the interpreter's lock after each.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
from typing import Any, Optional

TAG_SIZE = 16
_KEY_SIZE, _NONCE_SIZE = 16, 12
_GET_TAG, _SET_TAG = 0x10, 0x11  # They are EVP_CTRL_GCM_GET_TAG and EVP_CTRL_GCM_SET_TAG.


@functools.cache
def _openssl() -> Any:
    """Returns the library, or None. Its calls keep the interpreter's lock, which would take longer to get back."""
    with contextlib.suppress(ImportError):  # An interpreter may lack ctypes or OpenSSL, and PyPy has no PyDLL.
        # One that has OpenSSL built in may hide its functions, so the system's library is tried too.
        for name in getattr(importlib.import_module("_hashlib"), "__file__", None), "libcrypto.so.3":
            with contextlib.suppress(OSError, AttributeError):
                return _load(name)
    return None


def _load(name: Optional[str]) -> Any:
    from ctypes import PyDLL, c_int, c_void_p as pointer

    signatures: dict[str, list[Any]] = {  # Each is the type of the result, and then those of the arguments.
        "EVP_aes_128_gcm": [pointer],
        "EVP_CIPHER_CTX_new": [pointer],
        "EVP_CIPHER_CTX_free": [None, pointer],
        "EVP_CIPHER_CTX_ctrl": [c_int, pointer, c_int, c_int, pointer],
        "EVP_CipherInit_ex": [c_int, pointer, pointer, pointer, pointer, pointer, c_int],
        "EVP_CipherUpdate": [c_int, pointer, pointer, pointer, pointer, c_int],
        "EVP_CipherFinal_ex": [c_int, pointer, pointer, pointer],
    }
    library = PyDLL(name)
    for function, (result, *arguments) in signatures.items():
        getattr(library, function).restype = result
        getattr(library, function).argtypes = arguments
    return library


def is_available() -> bool:
    return _openssl() is not None


class Cipher:
    """Encrypts or decrypts a series of parts in place. The nonce of each is its number. A failure raises ValueError."""

    def __init__(self, key: bytes) -> None:
        self._library, self._key, self._parts = _openssl(), key, 0
        self._unused = memoryview(bytearray(TAG_SIZE))  # It takes the outputs that tell nothing with GCM.
        self._context = self._library.EVP_CIPHER_CTX_new()
        _require(self._context and len(key) == _KEY_SIZE)

    def __del__(self) -> None:
        self._library.EVP_CIPHER_CTX_free(self._context)

    def seal(self, part: memoryview, tag: memoryview) -> None:
        """Encrypts a part, and fills in its tag."""
        self._transform(part, encrypt=True)
        self._finish()
        _require(self._library.EVP_CIPHER_CTX_ctrl(self._context, _GET_TAG, TAG_SIZE, _start_of(tag)))

    def open(self, part: memoryview, tag: memoryview) -> None:
        """Decrypts a part, and checks it against its tag."""
        self._transform(part, encrypt=False)
        _require(self._library.EVP_CIPHER_CTX_ctrl(self._context, _SET_TAG, TAG_SIZE, _start_of(tag)))
        self._finish()

    def _transform(self, part: memoryview, encrypt: bool) -> None:
        library, nonce, start = self._library, self._parts.to_bytes(_NONCE_SIZE, "big"), _start_of(part)
        self._parts += 1
        _require(library.EVP_CipherInit_ex(self._context, library.EVP_aes_128_gcm(), None, self._key, nonce, encrypt))
        _require(library.EVP_CipherUpdate(self._context, start, _start_of(self._unused), start, len(part)))

    def _finish(self) -> None:
        _require(self._library.EVP_CipherFinal_ex(self._context, _start_of(self._unused), _start_of(self._unused)))


def _start_of(memory: memoryview) -> int:
    from ctypes import addressof, c_char

    return addressof(c_char.from_buffer(memory))


def _require(outcome: int) -> None:
    if outcome <= 0:
        raise ValueError("a part of a large value could not be encrypted or decrypted")
