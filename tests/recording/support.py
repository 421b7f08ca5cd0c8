import json

from openenv.cli import main


def rows_of(folder):
    return [json.loads(line) for line in (folder / "steps.jsonl").read_text().splitlines()]


def save_rows(folder, rows):
    (folder / "steps.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))


def edit_header(folder, **fields):
    path = folder / "recording.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | fields))


def command(capsys, *arguments):
    """Run `openenv ARGUMENTS`, and return its status, output and errors."""
    capsys.readouterr()
    status = main([str(one) for one in arguments])
    return status, *capsys.readouterr()
