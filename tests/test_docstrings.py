"""Every public name documents its parameters, has an example that runs, and is on the API page."""

import doctest
import inspect
import re
from operator import attrgetter
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpydoc.docscrape import NumpyDocString

import hiergibbs as hg

API_PAGE = Path(__file__).parent.parent / "docs" / "api.md"


def public_names():
    """Return each public function and class by its shortest name under `hg`."""
    names = {name: getattr(hg, name) for name in hg.__all__}
    for prefix in [name for name, value in names.items() if inspect.ismodule(value)]:
        module = names.pop(prefix)
        for name in module.__all__:
            if getattr(module, name) is not names.get(name):
                names[f"{prefix}.{name}"] = getattr(module, name)
    return names


PUBLIC = public_names()
CALLED = [
    name
    for name, value in PUBLIC.items()
    if not (inspect.isclass(value) and issubclass(value, Exception))
]


def sections(name):
    # Not inspect.getdoc, which falls back on the docstring of a base class.
    return NumpyDocString(inspect.cleandoc(PUBLIC[name].__doc__ or ""))


def calls_on_the_api_page():
    """Return the name and the arguments of each entry in the first column of a table."""
    cells = re.findall(r"^\|([^|]*)\|", API_PAGE.read_text("utf-8"), re.M)
    return re.findall(r"`([\w.]+)([^`]*)`", " ".join(cells))


@pytest.mark.parametrize("name", PUBLIC)
def test_there_is_a_summary(name):
    assert "".join(sections(name)["Summary"])


@pytest.mark.parametrize("name", CALLED)
def test_the_parameters_are_those_of_the_signature(name):
    entries = sections(name)["Parameters"]
    documented = [word.strip(" *") for entry in entries for word in entry.name.split(",")]
    assert sorted(documented) == sorted(inspect.signature(PUBLIC[name]).parameters)


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("name", CALLED)
def test_the_example_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = "\n".join(sections(name)["Examples"])
    test = doctest.DocTestParser().get_doctest(text, {"np": np, "hg": hg}, name, None, None)
    assert test.examples, "there is no Examples section"
    assert not any(example.options.get(doctest.SKIP) for example in test.examples)
    report = []
    outcome = doctest.DocTestRunner(verbose=False).run(test, out=report.append)
    plt.close("all")
    assert not outcome.failed, "".join(report)


def test_the_api_page_lists_the_public_names_and_no_others():
    assert {name for name, _ in calls_on_the_api_page()} == set(PUBLIC)


def test_the_keywords_on_the_api_page_exist():
    missing = [
        f"{name}({keyword}=)"
        for name, arguments in calls_on_the_api_page()
        for keyword in re.findall(r"(\w+)=", arguments)
        if keyword not in inspect.signature(attrgetter(name)(hg)).parameters
    ]
    assert missing == []
