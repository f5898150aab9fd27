from covary.inputs.options import ReadOptions
from covary.inputs.reader import read_examples, read_labels


class Result:
    """Everything that some chunks hold. Rows leave out their nulls."""

    def __init__(self, chunks):
        self.chunks = list(chunks)
        rows = [row for chunk in self.chunks for row in chunk.batch.to_pylist()]
        self.rows = [
            {key: value for key, value in row.items() if value is not None} for row in rows
        ]
        self.rejects = [reject for chunk in self.chunks for reject in chunk.rejects]
        self.faults = [(reject.offset, reject.reason.split(":")[0]) for reject in self.rejects]

    def __getitem__(self, name):
        return [row.get(name) for row in self.rows]


def read_paths(*paths, labels=False, **options):
    reader = read_labels if labels else read_examples
    return Result(reader(list(map(str, paths)), ReadOptions(**options)))
