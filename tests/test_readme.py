"""The README shows what its example prints."""

import re

import pytest
import zoo

NUMBER = r"[-+]?\d[\d,]*(?:\.\d+)?"


@pytest.mark.slow
def test_the_output_is_the_examples(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    blocks = dict(re.findall(r"```(python|text)\n(.*?)```", (zoo.ROOT / "README.md").read_text("utf-8"), re.DOTALL))
    exec(blocks["python"], {})
    printed = " ".join(capsys.readouterr().out.split())
    for passage in blocks["text"].split("\n...\n"):
        # Errors and last digits are another draw's on another machine.
        shown = " ".join(passage.split())
        found = re.search(f"({NUMBER})".join(map(re.escape, re.split(NUMBER, shown))), printed)
        assert found, passage
        assert estimates(found[0]) == pytest.approx(estimates(shown), rel=0.02)


def estimates(text):
    return [float(number.replace(",", "")) for number in re.findall(NUMBER, re.sub(f"± {NUMBER}", "", text))]
