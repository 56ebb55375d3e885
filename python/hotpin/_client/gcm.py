"""AES-128-GCM from OpenSSL, which Python's own hashlib links to.

The ssl module would move only 16 KiB in a call, and wait for the interpreter's lock after each.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import importlib
from typing import Any

TAG_SIZE = 16
_KEY_SIZE, _NONCE_SIZE = 16, 12
_GET_TAG, _SET_TAG = 0x10, 0x11  # They are EVP_CTRL_GCM_GET_TAG and EVP_CTRL_GCM_SET_TAG.

_POINTER, _INT = ctypes.c_void_p, ctypes.c_int
_SIGNATURES: dict[str, list[Any]] = {  # Each is the type of the result, and then those of the arguments.
    "EVP_aes_128_gcm": [_POINTER],
    "EVP_CIPHER_CTX_new": [_POINTER],
    "EVP_CIPHER_CTX_free": [None, _POINTER],
    "EVP_CIPHER_CTX_ctrl": [_INT, _POINTER, _INT, _INT, _POINTER],
    "EVP_CipherInit_ex": [_INT, _POINTER, _POINTER, _POINTER, _POINTER, _POINTER, _INT],
    "EVP_CipherUpdate": [_INT, _POINTER, _POINTER, _POINTER, _POINTER, _INT],
    "EVP_CipherFinal_ex": [_INT, _POINTER, _POINTER, _POINTER],
}


@functools.cache
def _openssl() -> Any:
    """Returns the library, or None. Its calls keep the interpreter's lock, which would take longer to get back."""
    with contextlib.suppress(ImportError):
        # An interpreter that has OpenSSL built in may hide its functions, so the system's library is tried too.
        for name in getattr(importlib.import_module("_hashlib"), "__file__", None), "libcrypto.so.3":
            with contextlib.suppress(OSError, AttributeError):
                library = ctypes.PyDLL(name)
                for function, (result, *arguments) in _SIGNATURES.items():
                    getattr(library, function).restype = result
                    getattr(library, function).argtypes = arguments
                return library
    return None


def is_available() -> bool:
    return _openssl() is not None


class Cipher:
    """Encrypts or decrypts a series of parts in place. The nonce of each is its number. A failure raises ValueError."""

    def __init__(self, key: bytes) -> None:
        self._library, self._key, self._parts = _openssl(), key, 0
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
        _require(library.EVP_CipherUpdate(self._context, start, ctypes.byref(_INT()), start, len(part)))

    def _finish(self) -> None:
        _require(self._library.EVP_CipherFinal_ex(self._context, None, ctypes.byref(_INT())))  # It writes no data.


def _start_of(memory: memoryview) -> int:
    return ctypes.addressof(ctypes.c_char.from_buffer(memory))


def _require(outcome: int) -> None:
    if outcome <= 0:
        raise ValueError("a part of a large value could not be encrypted or decrypted")
