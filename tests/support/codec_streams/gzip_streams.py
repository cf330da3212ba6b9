"""gzip members, from zlib and from a deflate writer that can break every rule of Huffman codes."""

import contextlib
import zlib
from random import Random

from .case import (
    SUFFIX,
    TEXT,
    Case,
    expand,
    little,
    mutate,
    prefix,
    random_matches,
    random_value,
    record,
    sometimes_mutate,
)

END_OF_BLOCK = 256
LENGTH_ORDER = (16, 17, 18, 0, 8, 7, 9, 6, 10, 5, 11, 4, 12, 3, 13, 2, 14, 1, 15)
FIXED_LITERALS = dict(enumerate([8] * 144 + [9] * 112 + [7] * 24 + [8] * 8))
FIXED_DISTANCES = dict.fromkeys(range(32), 5)
HEADER_CRC, EXTRA, NAME, COMMENT = 2, 4, 8, 16


def number(value: int, bits: int) -> str:
    """Bits are kept as text, in the order in which a decoder reads them."""
    return f"{value:0{bits}b}"[::-1][:bits]


def to_bytes(bits: str) -> bytes:
    return little(int(bits[::-1] or "0", 2), (len(bits) + 7) // 8)


def words_of(lengths: dict[int, int]) -> dict[int, str]:
    words, word, last = {}, 0, 0
    for length, symbol in sorted((length, symbol) for symbol, length in lengths.items()):
        word <<= length - last
        words[symbol] = f"{word:0{length}b}"[-length:]
        word, last = word + 1, length
    return words


def ranged(value: int, group: int) -> tuple[int, str]:
    """The symbol and extra bits of a length or distance, where `group` symbols share a width."""
    bits = max(value.bit_length() - group.bit_length(), 0)
    return bits * group + (value >> bits), number(value % (1 << bits), bits)


def symbols_of(matches: list) -> list[tuple[bool, int, str]]:
    """Whether each is a distance, its symbol and its extra bits. A length of 0 is no match."""
    symbols = []
    for literals, offset, length in matches:
        symbols += [(False, byte, "") for byte in literals]
        if length:
            symbol, extra = ranged(length - 3, 4)
            symbols += [(False, 257 + symbol, extra), (True, *ranged(offset - 1, 2))]
    return [*symbols, (False, END_OF_BLOCK, "")]


def complete_code(random: Random, symbols: set[int], longest: int) -> dict[int, int]:
    """One symbol gets a word of one bit, which is the only incomplete code that zlib takes."""
    lengths = [1, 1]
    while len(lengths) < len(symbols):
        length = random.choice([each for each in lengths if each < longest])
        lengths.remove(length)
        lengths += [length + 1] * 2
    return dict(zip(sorted(symbols), lengths, strict=False))


def coded(symbols: list, literals: dict[int, int], distances: dict[int, int]) -> str:
    words = words_of(literals), words_of(distances)
    return "".join(words[is_distance][symbol] + extra for is_distance, symbol, extra in symbols)


def dynamic_block(random: Random, matches: list, spoil: str = "", by: int = 1) -> str:
    """What follows the bit for the last block. `spoil` names a code to make one word longer in."""

    def code(name: str, symbols: set[int], longest: int) -> dict[int, int]:
        lengths = complete_code(random, symbols, longest)
        if name == spoil and lengths:
            symbol = min(lengths, key=lengths.get) if by > 0 else max(lengths, key=lengths.get)
            lengths[symbol] = max(lengths[symbol] + by, 1)
        return lengths

    symbols = symbols_of(matches)
    literals = code("literals", {each for is_distance, each, _ in symbols if not is_distance}, 15)
    distances = code("distances", {each for is_distance, each, _ in symbols if is_distance}, 15)
    literal_count = random.randint(max(literals) + 1, 286)
    distance_count = random.randint(max(distances, default=0) + 1, 30)
    lengths = [literals.get(symbol, 0) for symbol in range(literal_count)]
    lengths += [distances.get(symbol, 0) for symbol in range(distance_count)]
    runs, at = [], 0
    while at < len(lengths):
        run = next((i for i, each in enumerate(lengths[at:]) if each != lengths[at]), 1)
        if run >= 11 and lengths[at] == 0:
            run = min(run, 138)
            runs.append((18, number(run - 11, 7)))
        elif run >= 3 and at > 0 and lengths[at - 1] == lengths[at]:
            run = min(run, 6)
            runs.append((16, number(run - 3, 2)))
        elif run >= 3 and lengths[at] == 0:
            runs.append((17, number(run - 3, 3)))
        else:
            run = 1
            runs.append((lengths[at], ""))
        at += run
    length_code = code("lengths", {symbol for symbol, _ in runs}, 7)
    words = words_of(length_code)
    bits = number(2, 2) + number(literal_count - 257, 5) + number(distance_count - 1, 5) + "1111"
    bits += "".join(number(length_code.get(symbol, 0), 3) for symbol in LENGTH_ORDER)
    bits += "".join(words[symbol] + extra for symbol, extra in runs)
    return bits + coded(symbols, literals, distances)


def fixed_block(matches: list) -> str:
    return number(1, 2) + coded(symbols_of(matches), FIXED_LITERALS, FIXED_DISTANCES)


def stored_block(data: bytes, position: int) -> str:
    """`position` is the number of bits before the block."""
    content = little(len(data), 2) + little(len(data) ^ 0xFFFF, 2) + data
    return "00" + "0" * (-(position + 3) % 8) + "".join(number(byte, 8) for byte in content)


def header(flags: int = 0) -> bytes:
    data = b"\x1f\x8b\x08" + bytes([flags]) + bytes(6)
    for flag, field in {EXTRA: b"\4\0ab\0\0", NAME: b"name\0", COMMENT: b"\0"}.items():
        data += field if flags & flag else b""
    return data + (little(zlib.crc32(data) & 0xFFFF, 2) if flags & HEADER_CRC else b"")


def member(deflated: bytes, body: bytes, flags: int = 0) -> bytes:
    return header(flags) + deflated + little(zlib.crc32(body), 4) + little(len(body), 4)


def deflate(body: bytes) -> bytes:
    return zlib.compress(body, wbits=-15)


def from_zlib(random: Random) -> tuple[bytes, bytes]:
    body = record(random_value(random))
    level, memory, strategy = random.randint(0, 9), random.randint(1, 9), random.randint(0, 4)
    deflater = zlib.compressobj(level, zlib.DEFLATED, -random.randint(9, 15), memory, strategy)
    cut = random.randint(0, len(body))
    flush = random.choice([zlib.Z_NO_FLUSH, zlib.Z_PARTIAL_FLUSH, zlib.Z_SYNC_FLUSH, zlib.Z_BLOCK])
    deflated = deflater.compress(body[:cut]) + deflater.flush(flush)
    return deflated + deflater.compress(body[cut:]) + deflater.flush(), body


def by_hand(random: Random, spoil: str) -> tuple[bytes, bytes]:
    """Blocks of every type, of which the first, the last or one between may be spoilt."""
    matches = random_matches(random, 3, 258)
    value, cut = expand(matches), random.randint(0, len(matches))
    parts = [[(prefix(len(value)), 0, 0)], matches[:cut], matches[cut:], [(SUFFIX, 0, 0)]]
    spoilt, bits = random.randrange(len(parts)), ""
    for index, part in enumerate(parts):
        is_plain = len(part) == 1 and part[0][2] == 0
        if index == spoilt:
            block = dynamic_block(random, part, spoil, random.choice([1, 1, -1]))
        elif is_plain and random.random() < 0.5:
            block = stored_block(part[0][0], len(bits))
        else:
            block = fixed_block(part) if random.random() < 0.5 else dynamic_block(random, part)
        bits += ("1" if index == len(parts) - 1 else "0") + block
    return to_bytes(bits), record(value)


def generate(random: Random) -> Case:
    spoil = random.choice(["", "", "", "literals", "distances", "lengths"])
    deflated, body = by_hand(random, spoil) if spoil or random.random() < 0.5 else from_zlib(random)
    flags = random.choice([0, 0, random.getrandbits(5)])
    payload = intact = member(deflated, body, flags)
    match random.randrange(10):
        case 0 | 1 | 2:
            deflated = mutate(random, deflated)
            with contextlib.suppress(zlib.error):
                body = zlib.decompress(deflated, wbits=-15)
            payload = member(deflated, body, flags)
        case 3:
            payload = sometimes_mutate(random, member(deflated, body, random.getrandbits(8)), 0.5)
        case 4:
            cut = random.choice([0, len(body), random.randrange(len(body))])
            payload = b"".join(member(deflate(part), part) for part in (body[:cut], body[cut:]))
    return Case("gzip", payload, body, sound=payload == intact and not spoil)


def faults() -> dict[str, tuple[Case, str]]:
    body = record(TEXT + TEXT[-9:] + TEXT[-9:-4])
    matches = [(body[: -14 - len(SUFFIX)], 9, 9), (b"", 18, 5), (SUFFIX, 0, 0)]
    empty = fixed_block([])
    payloads = {
        "two members": (
            b"".join(member(deflate(part), part) for part in (body[:9], body[9:])),
            "first gzip member",
        ),
        "reserved flag": (member(deflate(body), body, 0x20), "reserved flags"),
        "match before the start": (
            member(to_bytes("1" + fixed_block([(b"a", 2, 3)])), b"a\0a\0"),
            "before the stream",
        ),
    }
    for name in ("literals", "distances", "lengths"):
        block = dynamic_block(Random(1), matches, name)
        for place, bits in {"only": f"1{block}", "middle": f"0{empty}0{block}1{empty}"}.items():
            fault = f"incomplete code of {name} in the {place} block"
            payloads[fault] = (member(to_bytes(bits), body), "incomplete")
    return {name: (Case("gzip", payload), words) for name, (payload, words) in payloads.items()}


FAULTS = faults()
