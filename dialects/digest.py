"""A hash of everything that a module says, names and locations included."""

import xxhash
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Attribute, Data, SSAValue


def module_digest(module: ModuleOp) -> str:
    """Not of the printed module: a large constant takes far longer to print than to hash."""
    checksum, numbers = xxhash.xxh3_128(), dict[SSAValue, int]()

    def spelled(attribute: Attribute) -> str:
        data: object = attribute.data if isinstance(attribute, Data) else None  # pyright: ignore[reportUnknownMemberType, reportUnknownVariableType]
        return xxhash.xxh3_128_hexdigest(data) if isinstance(data, bytes) else str(attribute)  # pyright: ignore[reportUnknownArgumentType]

    def numbered(value: SSAValue) -> int:
        return numbers.setdefault(value, len(numbers))

    for op in module.walk():
        blocks = [block for region in op.regions for block in region.blocks]
        arguments = [argument for block in blocks for argument in block.args]
        parts = (
            op.name,
            str(op.location),
            [numbered(operand) for operand in op.operands],
            [(numbered(v), v.name_hint, str(v.type)) for v in (*op.results, *arguments)],
            [str(argument.location) for argument in arguments],
            [[(len(b.args), len(b.ops)) for b in region.blocks] for region in op.regions],
            [{k: spelled(v) for k, v in table.items()} for table in (op.properties, op.attributes)],
        )
        checksum.update(ascii(parts).encode())
    return checksum.hexdigest()
