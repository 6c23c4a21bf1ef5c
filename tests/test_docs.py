"""The manual's code runs and prints what the pages show, its links resolve, and it is complete."""

import inspect
import re
from contextlib import redirect_stdout
from dataclasses import fields, is_dataclass
from io import StringIO
from pathlib import Path

import matplotlib
import pytest
from matplotlib import pyplot

import pyomo_opcost as oc

ROOT = Path(__file__).parents[1]
PAGES = ["README.md", *sorted(f"docs/{path.name}" for path in (ROOT / "docs").glob("*.md"))]

EXAMPLE = re.compile(r"^```python\n(.*?)^```\n(?:\s*^```text\n(.*?)^```)?", re.M | re.S)
FENCED = re.compile(r"^```.*?^```", re.M | re.S)
NUMBER = re.compile(r"(-?\d+(?:\.\d+)?(?:e[-+]?\d+)?)")
# Timings vary, and so does a gap that is rounding error.
VARYING = re.compile(r"\d+\.\d+ s\b|gap (0\.0e\+00|1\.0e-06|\d\.\de-(0[7-9]|[1-9]\d))")


def text_of(page):
    return (ROOT / page).read_text("utf-8")


def words_and_numbers(output):
    parts = NUMBER.split(VARYING.sub("", output))
    return ["".join(part.split()) for part in parts[::2]], [float(part) for part in parts[1::2]]


@pytest.mark.filterwarnings("error::pyomo_opcost.OpCostWarning")
@pytest.mark.parametrize("page", [page for page in PAGES if EXAMPLE.search(text_of(page))])
def test_the_code_prints_what_the_page_shows(page, tmp_path, monkeypatch, request):
    monkeypatch.chdir(tmp_path)
    matplotlib.use("agg")
    request.addfinalizer(lambda: pyplot.close("all"))
    text, namespace = text_of(page), {"__name__": "__main__"}
    for example in EXAMPLE.finditer(text):
        code, shown = example.groups()
        line = text.count("\n", 0, example.start(1))
        with redirect_stdout(StringIO()) as printed:
            exec(compile("\n" * line + code, str(ROOT / page), "exec"), namespace)
        if shown is not None:
            message = f"{page}:{line} prints\n{printed.getvalue()}"
            words, numbers = words_and_numbers(shown)
            expected = words, pytest.approx(numbers, rel=1e-5)
            assert words_and_numbers(printed.getvalue()) == expected, message


def anchors(path):
    headings = re.findall(r"^#+ (.*)", FENCED.sub("", path.read_text("utf-8")), re.M)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    prose = re.sub(r"`[^`\n]*`", "", FENCED.sub("", text_of(page)))
    return [link for link in re.findall(r"\]\(([^)\s]+)\)", prose) if "://" not in link]


@pytest.mark.parametrize("page", PAGES)
def test_relative_links_resolve(page):
    broken = []
    for link in links(page):
        name, _, anchor = link.partition("#")
        target = (ROOT / page).parent / name if name else ROOT / page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert not broken


def test_the_readme_lists_every_page():
    assert set(PAGES[1:]) <= set(links("README.md"))


def call_of(name, function):
    """The signature as the reference writes it: no annotations, and no self."""
    parameters = inspect.signature(function).parameters.values()
    plain = [p.replace(annotation=p.empty) for p in parameters if p.name != "self"]
    return f"`{name}{inspect.Signature(plain)}`".replace("'", '"')


@pytest.mark.parametrize("name", oc.__all__)
def test_the_reference_has_each_public_name_with_its_signature(name):
    thing, reference = getattr(oc, name), text_of("docs/reference.md")
    assert re.search(rf"(`|# ){name}\b", reference)
    if inspect.isfunction(thing) or f"`{name}(" in reference:
        assert call_of(name, thing) in reference


@pytest.mark.parametrize(
    "name", [name for name in oc.__all__ if f"# {name}\n" in text_of("docs/reference.md")]
)
def test_the_reference_has_each_member_of_a_class(name):
    thing = getattr(oc, name)
    section = text_of("docs/reference.md").split(f"# {name}\n")[1].split("\n#")[0]
    members = {field.name for field in fields(thing)} if is_dataclass(thing) else set()
    for base in thing.__mro__:
        if base.__module__.startswith(oc.__name__) and base.__name__ not in {*oc.__all__} - {name}:
            members |= set(vars(base))
    for member in members:
        if re.match(r"_|set_\w+_request", member):  # scikit-learn adds the second kind
            continue
        assert re.search(rf"`{member}\b", section), member
        if f"`{member}(" in section:
            assert call_of(member, getattr(thing, member)) in section
