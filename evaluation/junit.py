"""Test results as JUnit XML."""

from collections.abc import Iterable
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from handrail.core.text import printable
from handrail.evaluation.testing import Result


def junit_xml(by_file: dict[str, list[Result]]) -> bytes:
    root = Element("testsuites", _counts(each for results in by_file.values() for each in results))
    for file, results in by_file.items():
        suite = SubElement(root, "testsuite", _counts(results), name=_text(file))
        for result in results:
            case = SubElement(suite, "testcase", classname=_text(file), name=_text(result.name))
            case.set("time", f"{result.seconds:.3f}")
            if result.failure:
                lines = list(map(_text, result.failure.split("\n")))
                SubElement(case, "failure", message=lines[0]).text = "\n".join(lines)
    indent(root)
    return bytes(tostring(root, "utf-8", xml_declaration=True))


def _counts(results: Iterable[Result]) -> dict[str, str]:
    failed = [bool(result.failure) for result in results]
    return {"tests": str(len(failed)), "failures": str(sum(failed))}


def _text(line: str) -> str:
    """XML cannot hold control characters or these two, even escaped."""
    return printable(line).replace("\ufffe", "?").replace("\uffff", "?")
