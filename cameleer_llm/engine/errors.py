"""The failures of a running route, and how Java's class names are matched against Python's exceptions."""

import builtins
import pkgutil
import re
import socket
from collections.abc import Iterator, Sequence
from typing import Any

from cameleer_llm.core.errors import ConfigError, ModelError
from cameleer_llm.core.logs import WITHHELD

MAX_CAUSES = 20

Kind = str | type[BaseException]
"""What onException and doCatch look for: a Java class by its full name, or a Python class."""

_RUNTIME = "java.lang.RuntimeException"
_CHILDREN = {
    "java.lang.Exception": [
        _RUNTIME,
        "java.io.IOException",
        "java.lang.InterruptedException",
        "java.sql.SQLException",
        "java.util.concurrent.TimeoutException",
        "org.apache.camel.CamelException",
    ],
    _RUNTIME: [
        "com.openai.errors.OpenAIException",
        "io.github.resilience4j.circuitbreaker.CallNotPermittedException",
        "java.lang.ArithmeticException",
        "java.lang.ClassCastException",
        "java.lang.IllegalArgumentException",
        "java.lang.IllegalStateException",
        "java.lang.IndexOutOfBoundsException",
        "java.lang.NullPointerException",
        "java.lang.SecurityException",
        "java.lang.UnsupportedOperationException",
        "java.util.NoSuchElementException",
        "java.util.concurrent.RejectedExecutionException",
        "com.jayway.jsonpath.PathNotFoundException",
        "org.apache.camel.RuntimeCamelException",
    ],
    "java.lang.IllegalArgumentException": ["java.lang.NumberFormatException"],
    "java.util.concurrent.RejectedExecutionException": [
        "org.apache.camel.processor.ThrottlerRejectedExecutionException"
    ],
    "org.apache.camel.RuntimeCamelException": [
        "org.apache.camel.NoSuchEndpointException",
        "org.apache.camel.TypeConversionException",
        "org.apache.camel.component.file.GenericFileOperationFailedException",
    ],
    "java.io.IOException": [
        "com.fasterxml.jackson.core.JsonProcessingException",
        "java.io.FileNotFoundException",
        "java.net.SocketException",
        "java.net.SocketTimeoutException",
        "java.net.UnknownHostException",
    ],
    "com.fasterxml.jackson.core.JsonProcessingException": ["com.fasterxml.jackson.core.JsonParseException"],
    "java.net.SocketException": ["java.net.ConnectException"],
    "org.apache.camel.CamelException": [
        "org.apache.camel.CamelExchangeException",
        "org.apache.camel.http.base.HttpOperationFailedException",
    ],
    "org.apache.camel.CamelExchangeException": [
        "org.apache.camel.ExchangeTimedOutException",
        "org.apache.camel.ValidationException",
    ],
    "org.apache.camel.ValidationException": [
        "org.apache.camel.component.jsonvalidator.JsonValidationException",
        "org.apache.camel.support.processor.PredicateValidationException",
    ],
}
_PARENT = {child: parent for parent, children in _CHILDREN.items() for child in children}
JAVA_NAMES = {name.rpartition(".")[2]: name for name in _PARENT}
_PYTHON_AS_JAVA: dict[type, str] = {
    ModelError: "OpenAIException",
    ConfigError: "NoSuchEndpointException",
    ValueError: "IllegalArgumentException",
    ArithmeticError: "ArithmeticException",
    IndexError: "IndexOutOfBoundsException",
    NotImplementedError: "UnsupportedOperationException",
    TimeoutError: "SocketTimeoutException",
    ConnectionRefusedError: "ConnectException",
    ConnectionError: "SocketException",
    FileNotFoundError: "FileNotFoundException",
    socket.gaierror: "UnknownHostException",
    OSError: "IOException",
}
# The classes whose messages, as we raise them, are fit for the log.
_NEVER_QUOTE_DATA = (
    "CallNotPermittedException", "CamelExchangeException", "ConnectException", "ExchangeTimedOutException",
    "HttpOperationFailedException", "IllegalStateException", "JsonParseException", "PathNotFoundException",
    "PredicateValidationException", "RejectedExecutionException", "SocketException", "SocketTimeoutException",
    "ThrottlerRejectedExecutionException", "TimeoutException", "UnknownHostException",
)  # fmt: skip


class RouteError(Exception):
    """A failure under the name of the Java class that Camel would throw.

    `details` are what Simple can read, as in ${exception.statusCode}. `status` is what an HTTP caller gets.
    """

    def __init__(self, java_class: str, message: str, *, status: int = 500, **details: Any) -> None:
        super().__init__(message)
        self.java_class = JAVA_NAMES.get(java_class, java_class)
        self.status = status
        self.details = details

    def for_the_log(self) -> str:
        is_plain = self.java_class.rpartition(".")[2] in _NEVER_QUOTE_DATA
        if not self.details.get("is_literal", is_plain):  # A throwException knows better than its class.
            return WITHHELD
        # A URL's path is often built from a tool's arguments.
        return re.sub(r"(https?://[^/\s]+)/\S*[^\s:]", r"\1/...", str(self))


class BodyTooLarge(RouteError):
    def __init__(self, what: str, limit: int) -> None:
        super().__init__("IOException", f"{what} is larger than the limit of {limit:,} bytes.")


DATA_FAULTS = (ArithmeticError, ConfigError, LookupError, TypeError, ValueError, re.error)
"""What Python raises when an expression, which was sound at load, meets data that does not suit it."""


def data_fault(error: Exception) -> RouteError:
    return RouteError(java_class(error), str(error), status=400)


def refusal(what: str) -> RouteError:
    return RouteError("IllegalArgumentException", f"Message data cannot {what}.", status=400)


def kind_named(name: str) -> Kind:
    """A name that is neither a known Java class nor a Python one is taken for the user's own Java class."""
    if name in ("java.lang.Exception", "java.lang.Throwable", "Throwable"):
        return Exception
    if name in _PARENT or name in JAVA_NAMES:
        return JAVA_NAMES.get(name, name)
    found = {"ModelError": ModelError, **vars(builtins)}.get(name)
    if found is None:
        try:
            found = pkgutil.resolve_name(name)
        except (ImportError, AttributeError, ValueError):
            return name
    if not (isinstance(found, type) and issubclass(found, Exception)):
        raise ConfigError(f"'{name}' is not an exception class.")
    return found


def java_class(error: BaseException) -> str:
    if isinstance(error, RouteError):
        return error.java_class
    known = (_PYTHON_AS_JAVA[base] for base in type(error).__mro__ if base in _PYTHON_AS_JAVA)
    return JAVA_NAMES[next(known, "RuntimeException")]


def distance(error: BaseException, kinds: Sequence[Kind]) -> int | None:
    """How far up from the error's own class the nearest of these kinds is; None if it is none of them."""
    lineage: list[Kind] = [base for base in type(error).__mro__ if base not in Exception.__mro__]
    name = java_class(error)
    while name != "java.lang.Exception":
        lineage.append(name)
        name = _PARENT.get(name, _RUNTIME)
    return next((steps for steps, kind in enumerate([*lineage, Exception]) if kind in kinds), None)


def causes(error: BaseException | None) -> Iterator[BaseException]:
    """The error, then what it was raised from, and so on inward."""
    for _ in range(MAX_CAUSES):
        if error is None:
            return
        yield error
        error = error.__cause__


def is_any(error: BaseException, kinds: Sequence[Kind]) -> bool:
    return any(distance(cause, kinds) is not None for cause in causes(error))


def class_name(error: BaseException) -> str:
    return error.java_class if isinstance(error, RouteError) else type(error).__name__


def describe(error: BaseException) -> str:
    return f"{class_name(error)}: {error}"
