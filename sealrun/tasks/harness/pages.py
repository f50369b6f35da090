"""What a harness adds to a report and to the board. The words are in pages.lines."""

from pathlib import Path

from sealrun.orchestrator.contracts.pages import Pages


class HarnessPages(Pages):
    template = Path(__file__).with_name("pages.lines")
    noun = "sample"
    most_metrics = 6
