"""Lists what each binding and optimc offer, a promise to a line.

An addition only adds lines. Whatever could break a program loses one.
"""

import ast
import html
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path

from tools.shell import ROOT, output

# Classes whose constructors are private.
_ONLY_RETURNED = ("liboptim.compiler.Value", "liboptim.jax.Factory", "liboptim.torch.Offloaded")


def python(root: Path = ROOT / "bindings/python") -> Iterator[str]:
    """From the source, which spares importing PyTorch and JAX."""
    modules = {}
    for path in root.glob("liboptim/**/*.py"):
        dotted = ".".join(path.relative_to(root).with_suffix("").parts)
        modules[dotted.removesuffix(".__init__")] = ast.parse(path.read_text())
    package = _Package(modules)
    for name, (module, node) in package.public.items():
        if isinstance(node, ast.ClassDef):
            yield from package.describe_class(name, module, node)
        else:
            yield from _signature(name, node) if isinstance(node, ast.FunctionDef) else [name]


class _Package:
    def __init__(self, modules: dict[str, ast.Module]) -> None:
        self._modules = modules
        self.public = {
            f"{module}.{name}": self._find(module, name)
            for module, tree in modules.items()
            if "._" not in module
            for name in _exports(module, tree)
        }

    def describe_class(self, name: str, module: str, node: ast.ClassDef) -> Iterator[str]:
        """With what it inherits from private classes."""
        yield f"class {name}"
        members: dict[str, ast.stmt | None] = {}
        for each in self._lineage(module, node):
            if isinstance(each, str):
                yield f"class {name}({each})"
            else:
                members |= dict.fromkeys(_attributes(each))
                members |= {_name_of(member): member for member in each.body}
        header = " ".join(map(ast.unparse, [*node.decorator_list, *node.bases]))
        ordered = re.search("NamedTuple|dataclass(?!.*kw_only=True)", header)
        if ordered:
            yield from _signature(name, _constructor(node))
        for key, member in members.items():
            is_offered = key == "__call__" or (key == "__init__" and name not in _ONLY_RETURNED)
            if key.startswith("_") and not is_offered:
                continue
            if isinstance(member, ast.FunctionDef) and not _is_property(member):
                yield from _signature(f"{name}.{key}", member)
            elif key:
                yield f"{name}.{key}"

    def _lineage(self, module: str, node: ast.ClassDef) -> Iterator[ast.ClassDef | str]:
        """Private classes, the furthest first, and the names of all other bases."""
        for base in map(ast.unparse, reversed(node.bases)):
            found = self._find(module, base)
            if isinstance(found[1], ast.ClassDef) and found not in self.public.values():
                yield from self._lineage(found[0], found[1])
            else:
                yield base
        yield node

    def _find(self, module: str, name: str) -> tuple[str, ast.stmt | None]:
        for node in self._modules[module].body:
            if _name_of(node) == name:
                return module, node
            if isinstance(node, ast.ImportFrom) and node.module in self._modules:
                for alias in node.names:
                    if (alias.asname or alias.name) == name:
                        return self._find(node.module, alias.name)
        return module, None


def _exports(module: str, tree: ast.Module) -> list[str]:
    for node in tree.body:
        if isinstance(node, ast.Assign) and _name_of(node) == "__all__":
            return list(ast.literal_eval(node.value))
    raise SystemExit(f"dev: {module} is public, so it needs an __all__")


def _name_of(node: ast.stmt) -> str:
    match node:
        case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
            return name
        case ast.AnnAssign(target=ast.Name(id=name)) | ast.Assign(targets=[ast.Name(id=name)]):
            return name
    return ""


def _attributes(node: ast.ClassDef) -> list[str]:
    """Those that its methods set on `self`."""
    stored = (
        n for n in ast.walk(node) if isinstance(n, ast.Attribute) and type(n.ctx) is ast.Store
    )
    return [each.attr for each in stored if ast.unparse(each.value) == "self"]


def _is_property(function: ast.FunctionDef) -> bool:
    return any(re.search("property|setter", ast.unparse(d)) for d in function.decorator_list)


def _constructor(node: ast.ClassDef) -> ast.FunctionDef:
    fields = ", ".join(ast.unparse(each) for each in node.body if isinstance(each, ast.AnnAssign))
    function = ast.parse(f"def _({fields}): ...").body[0]
    assert isinstance(function, ast.FunctionDef)
    return function


def _signature(name: str, function: ast.FunctionDef) -> Iterator[str]:
    """The arguments that a call needs, and then each that it may add, with its place if any."""
    given = function.args
    placed = [each.arg for each in (*given.posonlyargs, *given.args) if each.arg != "self"]
    needed = placed[: len(placed) - len(given.defaults)]
    named = list(zip(given.kwonlyargs, given.kw_defaults, strict=True))
    yield f"{name}({', '.join(needed + [f'{key.arg}=' for key, value in named if not value])})"
    for place, default in enumerate(given.defaults, len(needed)):
        yield f"{name}({place}: {placed[place]}={ast.unparse(default)})"
    yield from (f"{name}({key.arg}={ast.unparse(value)})" for key, value in named if value)
    yield from (f"{name}({s})" for s, has in (("*", given.vararg), ("**", given.kwarg)) if has)


def java(jar: Path) -> Iterator[str]:
    with zipfile.ZipFile(jar) as archive:
        classes = [name[: -len(".class")] for name in archive.namelist() if name.endswith(".class")]
    text = re.sub(r"\b(org|java)(\.[a-z]+)+\.", "", output("javap", "-cp", jar, *classes))
    for header, body in re.findall(r"(?ms)^(public [^\n]*) \{\n(.*?)^\}", text):
        yield header
        name = re.split("class |interface ", header)[1].split()[0]
        members = re.findall(r"(?m)^  (?:public|protected) (.*);", body)
        yield from (f"{name}: {member}" for member in members)


def rust(docs: Path) -> Iterator[str]:
    """From the pages of `cargo doc`, where macros are expanded. Its JSON needs a nightly."""
    for link, name in re.findall(r'<li><a href="([^"#]*)">(.*?)<', (docs / "all.html").read_text()):
        page = (docs / link).read_text().split('id="blanket-implementations"')[0]
        declaration = _text(re.findall(r'(?s)<pre class="rust item-decl">(.*?)</pre>', page)[0])
        if name in ("bf16", "f16"):  # The crate half's.
            yield name
            continue
        if "#[non_exhaustive]" in declaration:
            members = re.findall(r"(?ms)^    (\w[^\n]*\{\n.*?^    \}|\w[^\n]*),$", declaration)
            yield from (f"{name}: {_one_line(member)}" for member in members)
            declaration = declaration.split("{")[0]
        yield f"{name}: {_one_line(declaration)}"
        own = re.split(r'id="(?:trait|synthetic)-implementations"', page)[0]
        headers = re.findall(r'(?s)<h4 class="code-header">(pub .*?)</h4>', own)
        headers += re.findall(r'(?s)<h3 class="code-header">(impl.*?)</h3>', page)
        for header in map(_one_line, map(_text, headers)):
            if not re.search(r"!|Freeze|Unpin|UnwindSafe|Structural", header):  # Mere accidents.
                yield f"{name}: {header}"


def _text(markup: str) -> str:
    markup = re.sub(r"(?s)<summary.*?</summary>", "", markup)
    return html.unescape(re.sub(r"<.*?>|ⓘ", "", markup.replace("</div>", " ")))


def _one_line(code: str) -> str:
    return re.sub(r"(?<=\() |,? (?=\))", "", " ".join(code.split()))


def optimc() -> Iterator[str]:
    """From the parser's table, each entry of which names a kind, a flag and perhaps a letter."""
    source = (ROOT / "compiler/command_line.cpp").read_text()
    entries = re.findall(r"""\b(text|list|toggle|power_of_two)\("([\w-]+)"(?:, '(\w)')?""", source)
    for kind, flag, letter in entries:
        yield f"--{flag}: {kind}"
        if letter:
            yield f"-{letter} = --{flag}"
