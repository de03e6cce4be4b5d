"""A whole run's findings, and their JSON and JUnit forms."""

import json
import re
import socket
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from typing import Any
from xml.etree import ElementTree

from pycutlass import __version__
from pycutlass.validation.findings import CardReport, CheckResult, Ending, Fault, Outcome, gravest
from pycutlass.validation.settings import Settings

# Adding a key keeps the version. Removing one, or changing its meaning, raises it.
FORMAT_VERSION = 1
_NOT_XML = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


@dataclass
class Report:
    settings: Settings
    cards: dict[int, CardReport] = field(default_factory=dict)
    ending: Ending = field(default=Ending(Outcome.INTERRUPTED, "before any card was found"))
    host: str = field(default_factory=socket.gethostname)
    started: str = field(default_factory=lambda: datetime.now(UTC).isoformat(timespec="seconds"))

    @property
    def verdict(self) -> Ending:
        """That of the worst card, or `ending` if there is none."""
        if not self.cards:
            return self.ending
        verdicts = {card.device: card.verdict for card in self.cards.values()}
        outcome = gravest(verdict.outcome for verdict in verdicts.values())
        reasons = [f"{name}: {v.reason}" for name, v in verdicts.items() if v.outcome is outcome]
        return Ending(outcome, "; ".join(reasons))


def card_title(report: CardReport) -> str:
    if not (card := report.card):
        return report.device
    identity = f"UUID {card.uuid or 'unknown'}, PCI {card.pci_address or 'unknown'}"
    return f"{report.device} {card.name} ({identity})"


def fault_text(report: CardReport, check: CheckResult, fault: Fault) -> str:
    path = f"{check.name} ({check.kernel})" if check.products else check.name
    sm = "unknown" if fault.sm is None else fault.sm
    return f"{card_title(report)}: {path}, SM {sm}: {fault.detail}\n  replay: {fault.replay}"


def as_json(report: Report, exit_code: int) -> bytes:
    def card_record(card: CardReport) -> dict[str, Any]:
        return {
            "device": card.device,
            **asdict(card.verdict),
            "card": card.card and asdict(card.card),
            "health": asdict(card.health),
            "checks": [asdict(check) for check in card.checks],
        }

    record = {
        "format_version": FORMAT_VERSION,
        "pycutlass_version": __version__,
        "host": report.host,
        "started": report.started,
        **asdict(report.verdict),
        "exit_code": exit_code,
        "settings": asdict(report.settings),
        "cards": [card_record(card) for card in report.cards.values()],
    }
    return json.dumps(record, indent=2).encode() + b"\n"


def as_junit(report: Report) -> bytes:
    """A suite for each card, with a case for each check and a last one for the verdict."""
    root = ElementTree.Element("testsuites", name="pycutlass validate")
    for card in report.cards.values():
        suite = _child(root, "testsuite", name=card_title(card), hostname=report.host)
        group = f"{report.host}.{card.device}"
        for check in card.checks:
            seconds = f"{check.seconds:.3f}"
            case = _child(suite, "testcase", classname=group, name=check.name, time=seconds)
            if check.faults:
                text = "\n".join(fault_text(card, check, fault) for fault in check.faults)
                _child(case, "failure", text, message=check.faults[0].detail)
        _close_suite(suite, group, card.verdict)
    if not report.cards:
        _close_suite(_child(root, "testsuite", name=report.host), report.host, report.verdict)
    ElementTree.indent(root)
    document: bytes = ElementTree.tostring(root, "utf-8", xml_declaration=True)
    return document + b"\n"


def _close_suite(suite: ElementTree.Element, group: str, verdict: Ending) -> None:
    case = _child(suite, "testcase", classname=group, name="verdict")
    if verdict.outcome is not Outcome.PASSED:
        tag = "failure" if verdict.outcome is Outcome.WRONG else "error"
        _child(case, tag, type=verdict.outcome, message=verdict.reason)
    for attribute, tag in (("tests", "testcase"), ("failures", "failure"), ("errors", "error")):
        suite.set(attribute, str(len(list(suite.iter(tag)))))


def _child(
    parent: ElementTree.Element, tag: str, text: str = "", **attributes: str
) -> ElementTree.Element:
    """ElementTree escapes markup, but passes on characters that XML forbids."""
    legal = {name: _NOT_XML.sub("?", value) for name, value in attributes.items()}
    element = ElementTree.SubElement(parent, tag, legal)
    element.text = _NOT_XML.sub("?", text)
    return element
