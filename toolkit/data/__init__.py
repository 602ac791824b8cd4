"""Users' files: reading, splitting, describing, and writing results."""

from toolkit.data.cloze import BLANK, Question, read_questions, write_questions
from toolkit.data.columns import Columns
from toolkit.data.dataset import Dataset, text_keys
from toolkit.data.reading import Chunk, read_labelled, read_maybe_labelled, read_records, read_texts
from toolkit.data.results import ResultWriter, open_results, write_csv
from toolkit.data.sample import generate_sample
from toolkit.data.source import DataFile
from toolkit.data.splitting import Split, split
from toolkit.data.summary import DataSummary, describe

__all__ = [
    "BLANK",
    "Chunk",
    "Columns",
    "DataFile",
    "DataSummary",
    "Dataset",
    "Question",
    "ResultWriter",
    "Split",
    "describe",
    "generate_sample",
    "open_results",
    "read_labelled",
    "read_maybe_labelled",
    "read_questions",
    "read_records",
    "read_texts",
    "split",
    "text_keys",
    "write_csv",
    "write_questions",
]
