"""Cuts C++ headers into their declarations. It expands no macro, and skips the bodies of functions."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

LEXEME = re.compile(
    r"""^[ \t]*\#(?:.*\\\n)*.*      # a preprocessor line
      | //.* | /\*[\s\S]*?\*/      # a comment
      | "(?:\\.|[^"\\\n])*"        # a string
      | (?<!\w)'(?:\\.|[^'\\\n])+' # a character""",
    re.MULTILINE | re.VERBOSE,
)
NOISE = re.compile(r"\[\[.*?\]\]|\b(?:inline|constexpr|explicit|noexcept|SINTER_\w*FN)\b")
OPERATOR = r"operator(?:\(\)|\[\]|[^\w\s(]+| [\w:]+)"
FUNCTION_NAME = re.compile(rf"{OPERATOR}(?=\()|~?\b(?!decltype\b)\w+(?=\()")
ACCESS = re.compile(r"\s*(public|protected|private):(?!:)")
FOLLOWS_A_BODY = re.compile(r"\s*(?:[\w\[~@]|\Z)")

# Each documentation comment is replaced by one of these.
DOCUMENTED, FOR_THE_LIBRARY = "@documented ", "@library "


@dataclass
class Declaration:
    kind: str  # class, function, variable, alias or using
    name: str
    namespace: str
    template: list[str] = field(default_factory=list)
    type: str = ""  # of a variable or a function's result, or what an alias stands for
    parameters: list[str] = field(default_factory=list)
    initializer: str = ""
    body: str = ""
    specifiers: set[str] = field(default_factory=set)  # static, friend, deleted, deduction guide
    bases: list[str] = field(default_factory=list)
    members: list["Declaration"] = field(default_factory=list)  # only those that are meant for users


def without_comments(source: str) -> str:
    def replace(match: re.Match[str]) -> str:
        text = match[0]
        if text.startswith("///"):
            return FOR_THE_LIBRARY if text.startswith("/// For the library") else DOCUMENTED
        if name := re.fullmatch(r"/\*(\w+)\*/", text):  # the name of an unused parameter
            return name[1]
        if text[0] in "\"'":
            return re.sub(r"[][(){}<>;,@]", " ", text)
        return ""

    return LEXEME.sub(replace, re.sub(r"^SINTER_STRICT_FLOAT_\w+$", "", source, flags=re.MULTILINE))


def end_of_brackets(text: str, start: int) -> int:
    """The position after the bracket that closes the one at `start`."""
    pattern = {"(": r"[()]", "{": r"[{}]", "[": r"[][]", "<": r"[<>(]"}[text[start]]
    brackets, depth, position = re.compile(pattern), 0, start
    while match := brackets.search(text, position):
        if text[start] == "<" and match[0] == "(":  # A < or > in parentheses is a comparison.
            position = end_of_brackets(text, match.start())
            continue
        position = match.end()
        depth += 1 if match[0] == text[start] else -1
        if depth == 0:
            return position
    return len(text)


def split_outside_brackets(text: str, separator: str) -> list[str]:
    parts, start, position = [], 0, 0
    while position < len(text):
        if text.startswith(separator, position):
            parts.append(text[start:position].strip())
            start = position = position + len(separator)
        elif text[position] in "([{" or (text[position] == "<" and text[position - 1 : position] != " "):
            position = end_of_brackets(text, position)
        else:
            position += 1
    return [*parts, text[start:].strip()] if text.strip() else []


def statements(text: str) -> Iterator[str]:
    """Each ends with a semicolon, or with the body of a function or a namespace."""
    marks, start, position = re.compile(r"[;({]"), 0, 0
    while match := marks.search(text, position):
        position = match.end() if match[0] == ";" else end_of_brackets(text, match.start())
        is_body = match[0] == "{" and not re.search(r"\brequires\s*(\([^{]*\))?\s*$", text[start : match.start()][-99:])
        if match[0] == ";" or (is_body and FOLLOWS_A_BODY.match(text, position)):
            yield text[start:position]
            start = position


def without_requires_clause(text: str) -> str:
    position = len("requires") if re.match(r"requires\b", text) else 0
    while position:
        term = re.compile(r"\s*!?(?:requires\s*)?[\w:]*").match(text, position)
        assert term
        position = term.end()
        while bracket := re.compile(r"[<(]| ?\{").match(text, position):
            position = end_of_brackets(text, bracket.end() - 1)
        if not (joint := re.compile(r"\s*(?:&&|\|\|)").match(text, position)):
            break
        position = joint.end()
    return text[position:].strip()


def parse_class(statement: str, head: re.Match[str], namespace: str) -> Declaration:
    result = Declaration("class", head["name"], namespace)
    default_access = "public" if head["key"] != "class" else "private"
    bases = split_outside_brackets(head["rest"].partition("{")[0], " : ")[1:]
    for base in split_outside_brackets(bases[0], ",") if bases else []:
        access = re.match(r"(public|protected|private) ", base)
        if (access[1] if access else default_access) == "public":
            result.bases.append(base.removeprefix("public "))
    if "{" in statement:
        result.body = statement[statement.index("{") + 1 : statement.rindex("}")]
        result.members = list(parse_scope(result.body, namespace, default_access))
    return result


def parse_function(text: str, name: re.Match[str], namespace: str) -> Declaration:
    end = end_of_brackets(text, name.end())
    result = Declaration("function", name[0], namespace, type=text[: name.start()].strip(), body=text[end:])
    result.parameters = split_outside_brackets(text[name.end() + 1 : end - 1], ",")
    if trailing := re.match(r"[ const&]*-> ([^{;]+)", result.body):
        if not result.type:
            result.specifiers.add("deduction guide")
        result.type = trailing[1].strip()
    if result.body.endswith("= delete;"):
        result.specifiers.add("deleted")
    return result


def parse_variable(text: str, namespace: str) -> Declaration | None:
    declarator, *initializer = split_outside_brackets(text.removesuffix(";"), " = ") or [""]
    match = re.fullmatch(r"(.*[ *&])(\w+)(\[.*\])?(\{.*\})?", declarator)
    if not match:
        return None
    value = initializer[0] if initializer else match[4] or ""
    type_ = match[1].strip() + "[]" * bool(match[3])
    return Declaration("variable", match[2], namespace, type=type_, initializer=value)


def find_function_name(text: str) -> re.Match[str] | None:
    position = 0
    while position < len(text) and not text.startswith((" = ", "{"), position):
        if name := FUNCTION_NAME.match(text, position):
            return name
        position = end_of_brackets(text, position) if text[position] in "<([" else position + 1
    return None


def parse_statement(statement: str, namespace: str) -> Declaration | None:
    text = " ".join(NOISE.sub(" ", statement).split()).replace("( ", "(")
    template: list[str] = []
    if text.startswith("template <"):
        end = end_of_brackets(text, len("template "))
        template = split_outside_brackets(text[len("template <") : end - 1], ",")
        text = without_requires_clause(text[end:].strip())
    specifiers = set()
    while specifier := re.match(r"(static|friend) ", text):
        specifiers.add(specifier[1])
        text = text[specifier.end() :]

    result: Declaration | None
    if text.startswith(("static_assert", "using namespace", "namespace ")):
        return None
    if head := re.match(r"(?P<key>class|struct|enum(?: class)?) (?P<name>\w+)(?P<rest>.*)", text):
        result = None if "friend" in specifiers else parse_class(statement, head, namespace)
    elif alias := re.fullmatch(r"(?:using|concept) (\w+) = (.*);", text):
        result = Declaration("alias", alias[1], namespace, type=alias[2])
    elif text.startswith("using "):
        result = Declaration("using", text.removeprefix("using ").removesuffix(";"), namespace)
    elif name := find_function_name(text):
        result = parse_function(text, name, namespace)
    else:
        result = parse_variable(text, namespace)
    if result:
        result.template = template
        result.specifiers |= specifiers
    return result


def parse_scope(text: str, namespace: str, access: str = "public") -> Iterator[Declaration]:
    """Leaves out what is not public, and what stands between a `/// For the library` and the next empty line."""
    for_the_library = False
    for statement in statements(text):
        while label := ACCESS.match(statement):
            access, statement = label[1], statement[label.end() :]
        preamble = re.match(r"(?:\s|@\w+)*", statement)
        assert preamble
        if re.search(r"@|\n\s*\n", preamble[0]):
            for_the_library = FOR_THE_LIBRARY in preamble[0]
        statement = statement[preamble.end() :]
        if inner := re.match(r"(inline )?namespace ([\w:]*) ?\{", statement):
            path = namespace if inner[1] else f"{namespace}::{inner[2]}".removeprefix("::")
            yield from parse_scope(statement[inner.end() : -1], path)
        elif access == "public" and not for_the_library and (declaration := parse_statement(statement, namespace)):
            yield declaration


def parse(source: str) -> list[Declaration]:
    """The declarations at namespace scope, with the members of each class inside it."""
    return list(parse_scope(without_comments(source), ""))
