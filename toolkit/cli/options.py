"""Arguments and options that several commands take."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

BundlePath = Annotated[Path, Argument(metavar="BUNDLE", help="A bundle's folder or zip archive.")]
Data = Annotated[
    str, Argument(metavar="DATA", help="A file, a folder per class, - for standard input, or hf:NAME.")
]
Backend = Annotated[
    str | None, Option(help="cpu, cuda, ort-tensorrt or tensorrt. The default follows the bundle's target.")
]
Threads = Annotated[int, Option(min=1, max=256, help="Threads that share a batch.")]
Stage = Annotated[
    str, Option(help="Use one stage alone: gate, reader or teacher. cascade uses them in turn.")
]
AsJson = Annotated[bool, Option("--json", help="Put only JSON on standard output.")]
Force = Annotated[bool, Option("--force", help="Replace what this toolkit wrote at --out before.")]
Overwrite = Annotated[
    bool, Option("--force", help="Replace a file that this toolkit did not write; never an input.")
]
Encoding = Annotated[
    str | None, Option(help="The data's encoding, such as utf-8 or cp1251. Detected if not given.")
]
NoHeader = Annotated[
    bool, Option("--no-header", help="The first row is data. Give columns by number, from 1.")
]
TextColumns = Annotated[
    list[str] | None, Option("--text-column", help="The text column. Repeat it to join several.")
]
LabelColumn = Annotated[
    list[str] | None,
    Option(help="The label column, found by name by default. Repeat it if each label has a 0/1 column."),
]
LabelSeparator = Annotated[
    str | None, Option(help="The separator, such as ';', if a cell may hold several labels.")
]
Window = Annotated[
    int | None,
    Option("-R", help="The reader's window: the words, characters or sentences read between jumps."),
]
Shuttles = Annotated[
    int | None, Option("-N", help="The most jumps (shuttles) that the reader makes in a text.")
]
Report = Annotated[Path | None, Option(help="Also write a report, as one self-contained HTML page.")]
Samples = Annotated[
    int, Option(min=0, max=100, help="Texts to show in the report, which then holds your data.")
]
BatchSize = Annotated[int, Option(min=1, help="The batch size at which latency is measured.")]
Texts = Annotated[int, Option(min=1, help="The most rows to use, drawn at random.")]
