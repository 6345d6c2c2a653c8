"""Lists and objects that were printed into text, by JSON, Python, NumPy, pandas or R. Nothing is run."""

import ast
import re
import warnings
from contextlib import suppress
from typing import Any

from lavis_hybridprompt.data.json_rows import DECODER, DecimalText
from lavis_hybridprompt.data.text_files import brief
from lavis_hybridprompt.errors import InputError

_STRING = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_WRAPPERS = (
    "array",
    "list",
    "c",
    "set",
    "frozenset",
    "tuple",
    "dict",
    "OrderedDict",
    "Counter",
    "Row",
    "tensor",
)
_CALL = rf"(?:(?:np|numpy)\.)?(?:{'|'.join(_WRAPPERS)})\("
_QUOTE = r"""(?:[ub]|np\.str_\()?\\?["'\u201c\u2018]"""
_WORD = r"(?:[-+.\de]+|None|null|nan|NaN|True|False|true|false)"
_STRUCTURE = re.compile(
    rf"""
    (?:{_CALL}|\()? \s* [\[{{] [\s\[({{]* (?:{_CALL}\[?)? (?:{_WORD}[\s,:]+)* {_QUOTE}  # a string within
    | \[ \s* (?:\{{|{_CALL}|np\.\w+\()                                          # a list of objects
    | \{{ \s* \w+ \s* [:=] | (?:dict|Row)\(\w+=                                 # an object with bare keys
    | {_CALL} (?:{_QUOTE}|\[)
    | \( \s* (?:np\.str_\(|u)? (?:{_STRING}) \)? \s* ,                          # a tuple
    """,
    re.VERBOSE,
)
_PLAIN_LIST = re.compile(r"\['[^'\\]*'(?:, '[^'\\]*')*\]")
_NOTHING = re.compile(r"\[\s*(?:(?:None|null|nan|NaN)[\s,]*)*\]|\{\s*\}")
# NumPy leaves out the commas, and Python would read ['a' 'b'] as ['ab'].
_ITEM_END = re.compile(rf"""({_STRING}|['"].*|[\]}})]|\w(?=\s))(\s+(?=[-\w'"\[{{(]))?""", re.DOTALL)
_CURLY_QUOTED = re.compile(r"(?<=[\[{(,:\s])[\u201c\u2018]([^\u201c\u2018]*?)[\u201d\u2019](?=\s*[\]}),:])")
_UNREADABLE = (ValueError, SyntaxError, RecursionError, MemoryError)
_NAMES = {"null": None, "nan": None, "NaN": None, "NA": None, "true": True, "false": False}


def unprinted(text: str, what: str) -> object:
    """The list or object that the text spells, as JSON's decoder would give it; for other text, the text.

    Brackets around bare words or numbers are other text.
    """
    text = text.strip()
    if text[:2] == '["':  # The commonest kinds first, many times more quickly.
        try:
            value, end = DECODER.raw_decode(text)
            if end == len(text):
                return value
        except (ValueError, RecursionError):
            pass
    elif _PLAIN_LIST.fullmatch(text):
        return text[2:-2].split("', '")
    if text[:2] in ('"[', '"{', "'[", "'{") and text[-1] == text[0]:  # It was encoded twice.
        with suppress(*_UNREADABLE):
            inner = _parse(text)
            if isinstance(inner, str) and _STRUCTURE.match(inner):
                return unprinted(inner, what)
    if _NOTHING.fullmatch(text):
        return []
    if not _STRUCTURE.match(text):
        return text
    with suppress(ValueError, RecursionError):
        return DECODER.decode(text)
    with suppress(*_UNREADABLE):
        return _parse(text)
    with suppress(*_UNREADABLE):
        return _parse(_CURLY_QUOTED.sub(lambda quoted: repr(quoted[1]), text))
    raise InputError(f'cannot read the {what} {brief(text)}; write a list as ["a", "b"]')


def _parse(text: str) -> object:
    source = _ITEM_END.sub(lambda end: end[1] + ("," if end[2] else ""), text)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about an unknown escape, which stays as it is
        return _value(ast.parse(source, mode="eval").body)


def _value(node: Any) -> object:
    match node:
        case ast.Constant(float() as number):
            return DecimalText(number)
        case ast.Constant(str() | bytes() | int() | None as constant):
            return constant
        case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() as number)):
            return _value(ast.Constant(-number))
        case ast.Name(name) if name in _NAMES:
            return _NAMES[name]
        case ast.List(items) | ast.Tuple(items) | ast.Set(items):
            return list(map(_value, items))
        case ast.Dict(keys, values):
            return tuple((str(_value(key)), _value(value)) for key, value in zip(keys, values, strict=True))
        case ast.Call(ast.Name("dict" | "Row" | "list"), [], keywords):
            return tuple((str(keyword.arg), _value(keyword.value)) for keyword in keywords)
        case ast.Call(ast.Name("c" | "list"), [ast.Constant(), *_] as items, []):
            return list(map(_value, items))
        case ast.Call(ast.Name(name), [argument]) if name in _WRAPPERS:
            return _value(argument)
        case ast.Call(ast.Attribute(ast.Name("np" | "numpy")), [argument]):
            return _value(argument)
    raise ValueError
