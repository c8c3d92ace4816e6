"""Writes the public declarations of the headers in the notation of docs/reference.md.

No signature holds a name from sinter::detail, so renaming one changes nothing here. Users reach such a class as a
base, through an alias, as options or as a result, and its members are listed under the name that led to it.
"""

import re
from collections.abc import Iterator
from dataclasses import replace

from declarations import Declaration, end_of_brackets, split_outside_brackets

# Constants by which the library recognises its own classes.
MARKERS = {"is_tensor_like", "takes_expressions"}

# What each parameter of a template stands for.
Arguments = dict[str, str]


def words(text: str) -> set[str]:
    return set(re.findall(r"[A-Za-z_]\w*", text))


def split_default(parameter: str) -> tuple[str, str]:
    declarator, *default = split_outside_brackets(parameter, " = ")
    return declarator, "".join(default)


def split_name(declarator: str) -> tuple[str, str]:
    """The type and the name of a parameter."""
    if array := re.fullmatch(r"(.*) \(&(\w+)\)(\[.*\])", declarator):
        return array[1] + array[3], array[2]
    named = re.fullmatch(r"((?!const \w+$).*[ *&.])(\w+)", declarator)
    return (named[1].strip(), named[2]) if named else (declarator, "")


def template_name(parameter: str) -> str:
    return split_name(split_default(parameter)[0])[1]


def substituted(text: str, arguments: Arguments) -> str:
    text = re.sub(r"\w+", lambda word: arguments.get(word[0], word[0]), text)
    choice = re.fullmatch(r"(true|false) \? (.*) : (.*)", text)
    return choice[2 if choice[1] == "true" else 3] if choice else text


def is_callable_by_users(function: Declaration, owner: str = "") -> bool:
    """False for copying, moving and destroying, and for overloads that exist only to give a compile error."""
    copies = len(function.parameters) == 1 and re.fullmatch(
        rf"(const )?(detail::)?{owner}&&?( \w+)?", function.parameters[0]
    )
    return not (
        function.specifiers & {"deleted", "deduction guide"}
        or function.name.startswith("~")
        or function.name == "operator="
        or (function.name == owner and copies)
        or re.match(r"[ const&]*\{ static_assert\((detail::)?never<", function.body)
    )


def is_internal(text: str) -> bool:
    return "detail::" in text


def value_text(value: str) -> str:
    return "..." if is_internal(value) else value


def qualified(declaration: Declaration, internal_names: set[str]) -> Declaration:
    """A declaration from inside sinter::detail, spelled as it would be outside."""
    names = internal_names - set(map(template_name, declaration.template))

    def qualify(text: str) -> str:
        return re.sub(r"(?<![\w:])\w+", lambda word: "detail::" * (word[0] in names) + word[0], text)

    return replace(
        declaration,
        type=qualify(declaration.type),
        initializer=qualify(declaration.initializer),
        parameters=[qualify(each) for each in declaration.parameters],
        bases=[qualify(each) for each in declaration.bases],
        members=[qualified(each, names) for each in declaration.members],
    )


class Api:
    def __init__(self, declarations: list[Declaration]) -> None:
        ours = [each for each in declarations if each.namespace.split("::")[0] == "sinter"]
        self.public = [each for each in ours if "detail" not in each.namespace.split("::")]
        internal = [each for each in ours if each.namespace == "sinter::detail"]
        internal_names = {each.name for each in internal if each.kind != "function"}
        self.internal = [qualified(each, internal_names) for each in internal]
        # The public name of each internal class that has one.
        self.aliases = {
            each.type.partition("<")[0]: each.name
            for each in self.public
            if each.kind == "alias" and is_internal(each.type)
        }

    def internal_class(self, type_: str) -> tuple[Declaration, Arguments] | None:
        """The class in sinter::detail that a type names. Of its specialisations, the one with the most members."""
        match = re.fullmatch(r"(?:const )?detail::(\w+)(?:<(.*)>)?&?", type_)
        if not match:
            return None
        candidates = [each for each in self.internal if each.kind == "class" and each.name == match[1]]
        if not candidates:
            return None
        found = max(candidates, key=lambda each: len(each.members))
        values = split_outside_brackets(match[2] or "", ",")
        return found, dict(zip(map(template_name, found.template), values, strict=False))

    def type_text(self, type_: str, deduced: set[str]) -> str:
        """Empty for a type that is deduced or internal."""
        type_ = re.sub(r"^const (.*)&$", r"\1", type_)
        type_ = self.aliases.get(type_.partition("<")[0], type_)
        return "" if is_internal(type_) or words(type_) & (deduced | {"auto", "void"}) else type_

    def options_text(self, type_: str) -> str:
        """The fields of an aggregate with their defaults, or nothing for any other type."""
        if not (found := self.internal_class(type_)):
            return ""
        options, arguments = found
        fields = [each for each in options.members if each.kind == "variable" and "static" not in each.specifiers]
        if not any(each.initializer for each in fields) or any(each.name == options.name for each in options.members):
            return ""
        defaults = [value_text(substituted(each.initializer, arguments)) or "{}" for each in fields]
        return "{" + ", ".join(f".{each.name} = {value}" for each, value in zip(fields, defaults, strict=True)) + "}"

    def template_text(self, parameters: list[str]) -> str:
        shown = []
        for parameter in parameters:
            declarator, default = split_default(parameter)
            kind, name = split_name(declarator)
            if kind.removesuffix("...") not in {"int", "bool", "unsigned", "Index", "std::size_t"}:
                declarator = name + "..." * kind.endswith("...")
            shown.append(f"{declarator} = {value_text(default)}" if default else declarator)
        return f"<{', '.join(shown)}>" if shown else ""

    def parameter_text(self, parameter: str, deduced: dict[str, str]) -> str:
        declarator, default = split_default(parameter)
        type_, name = split_name(declarator)
        if options := self.options_text(type_):
            return f"{name} = {options}" if default else options
        if default == "{}" and deduced.get(type_) and not is_internal(deduced[type_]):
            default = deduced[type_] + "{}"
        shown = self.type_text(type_.removesuffix("..."), set(deduced))
        pack = "..." * type_.endswith("...")
        text = f"{shown}{pack} {name}".strip() if shown else name + pack
        return f"{text} = {value_text(default)}" if default else text

    def function_text(self, function: Declaration, name: str, arguments: Arguments) -> str:
        parameters = [substituted(each, arguments) for each in function.parameters]
        # Nothing can be deduced through the arguments of an internal template, as a user sees it.
        deducible = words(re.sub(r"detail::\w+<\w+>", "", " ".join(parameters)))
        # A parameter that admits one type only delays an error, so nobody writes it.
        template = [each for each in function.template if not each.startswith("std::same_as<")]
        count = next((i for i, each in enumerate(template) if template_name(each) in deducible), len(template))
        written = template[:count]
        deduced = {template_name(each): split_default(each)[1] for each in function.template if each not in written}
        listed = ", ".join(self.parameter_text(each, deduced) for each in parameters)
        result = self.type_text(function.type, set(deduced))
        static = "static " * ("static" in function.specifiers)
        return f"{static}{name}{self.template_text(written)}({listed})" + f" -> {result}" * bool(result)

    def variable_text(self, variable: Declaration, name: str) -> str:
        static = "static " * ("static" in variable.specifiers)
        type_ = self.type_text(variable.type, set())
        value = f" = {value_text(variable.initializer)}" if type_ and variable.initializer else ""
        written = [template_name(each) for each in variable.template]
        return f"{static}{type_} {name}".strip() + f"<{', '.join(written)}>" * bool(written) + value

    def alias_text(self, alias: Declaration, name: str) -> str:
        return f"using {name}{self.template_text(alias.template)} = {value_text(alias.type)}"

    def member_functions(
        self, owner: Declaration, name: str, arguments: Arguments, with_constructors: bool
    ) -> Iterator[str]:
        """Its own, and those that it inherits from internal classes."""
        for member in owner.members:
            if member.kind != "function" or not is_callable_by_users(member, owner.name):
                continue
            if "friend" in member.specifiers:
                yield self.function_text(member, member.name, arguments)
            elif member.name != owner.name:
                yield self.function_text(member, f"{name}::{member.name}", arguments)
            elif with_constructors:
                yield self.function_text(member, name, arguments)
        for base in owner.bases:
            if found := self.internal_class(substituted(base, arguments)):
                inherits = any(each.name == f"{found[0].name}::{found[0].name}" for each in owner.members)
                yield from self.member_functions(found[0], name, found[1], with_constructors and inherits)

    def public_bases(self, owner: Declaration) -> Iterator[str]:
        for base in owner.bases:
            if found := self.internal_class(base):
                yield from self.public_bases(found[0])
            elif not is_internal(name := base.partition("<")[0]):
                yield name.removeprefix("nn::")

    def class_lines(self, owner: Declaration, name: str) -> Iterator[str]:
        # The defaults of a template stand on its first declaration, which may not be the definition.
        declarations = [owner, *self.declarations_of(owner)]
        if not owner.body and any(each.body for each in declarations):
            return
        templates = [each.template for each in declarations]
        template = max(templates, key=lambda each: "".join(each).count("="))
        bases = ", ".join(self.public_bases(owner))
        yield f"class {name}{self.template_text(template)}" + f" : {bases}" * bool(bases)
        yield from self.member_functions(owner, name, {}, True)
        for member in owner.members:
            if member.kind == "variable" and member.name not in MARKERS:
                yield self.variable_text(member, f"{name}::{member.name}")
            elif member.kind == "alias":
                yield self.alias_text(member, f"{name}::{member.name}")
            elif member.kind == "class":
                yield from self.class_lines(member, f"{name}::{member.name}")

    def result_class(self, function: Declaration) -> Declaration | None:
        """The internal class that a function names as its result, or has made by a factory of that class."""
        if found := self.internal_class(function.type):
            return found[0]
        for call in re.finditer(r"return (detail::\w+)", function.body):
            rest = function.body[call.end() :]
            factory = re.match(r"::(\w+)\(", rest[end_of_brackets(rest, 0) :] if rest.startswith("<") else rest)
            if factory and (found := self.internal_class(call[1])):
                makes_itself = any((each.name, each.type) == (factory[1], call[1]) for each in found[0].members)
                if makes_itself and call[1] not in self.aliases:
                    return found[0]
        return None

    def result_lines(self, result: Declaration, name: str) -> Iterator[str]:
        """What can be done with an object whose class has no public name."""
        functions = list(self.member_functions(result, name, {}, False))
        yield from (line for line in functions if not line.startswith("static "))
        if not functions:
            yield from (self.variable_text(each, f"{name}::{each.name}") for each in result.members)

    def lines_of(self, declaration: Declaration) -> Iterator[str]:
        name = f"{declaration.namespace}::{declaration.name}".removeprefix("sinter::")
        if declaration.kind == "class":
            yield from self.class_lines(declaration, name)
        elif declaration.kind == "function" and is_callable_by_users(declaration):
            yield self.function_text(declaration, name, {})
            if result := self.result_class(declaration):
                yield from self.result_lines(result, f"{name}(...)")
        elif declaration.kind == "variable":
            yield self.variable_text(declaration, name)
        elif declaration.kind == "alias" and (found := self.internal_class(declaration.type)):
            yield f"class {name}"
            yield from self.member_functions(found[0], name, found[1], True)
        elif declaration.kind == "alias":
            yield self.alias_text(declaration, name)
        elif declaration.kind == "using":
            for each in self.internal:
                if each.kind == "function" and f"detail::{each.name}" == declaration.name:
                    yield self.function_text(each, name.replace("detail::", ""), {})

    def declarations_of(self, owner: Declaration) -> list[Declaration]:
        return [each for each in self.public if (each.namespace, each.name) == (owner.namespace, owner.name)]

    def lines(self) -> Iterator[str]:
        for declaration in self.public:
            yield from self.lines_of(declaration)
        for declaration in self.internal:
            is_marked = any(member.name == "is_tensor_like" for member in declaration.members)
            if is_marked or declaration.name == "Expression":  # which adds to the marked base of its node
                yield from self.result_lines(declaration, "expression")


def signatures(declarations: list[Declaration]) -> list[str]:
    """Overloads that differ only in types that are not shown give one line."""
    return list(dict.fromkeys(Api(declarations).lines()))
