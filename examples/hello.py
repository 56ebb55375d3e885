"""hotpin deploy examples/hello.py:greet"""


def greet(name: str) -> str:
    return f"Hello, {name}!"
