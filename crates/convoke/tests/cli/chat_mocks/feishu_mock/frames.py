"""The protobuf frames of Feishu's long connection. The SDK has a class for them, but takes seconds to import."""

NUMBERS = {1: "SeqID", 2: "LogID", 3: "service", 4: "method"}
HEADERS = 5
PAYLOAD = 8
CONTROL = 0
DATA = 1


def varint(number):
    encoded = bytearray()
    while number > 0x7F:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*encoded, number])


def delimited(field, content):
    return varint(field << 3 | 2) + varint(len(content)) + content


def encode(frame):
    encoded = b"".join(varint(field << 3) + varint(frame[name]) for field, name in NUMBERS.items())
    for key, value in frame["headers"].items():
        encoded += delimited(HEADERS, delimited(1, key.encode()) + delimited(2, value.encode()))
    return encoded + delimited(PAYLOAD, frame["payload"]) + delimited(9, b"mock-log-id")


def read_varint(data, position):
    number = 0
    for index, byte in enumerate(data[position : position + 10]):
        number |= (byte & 0x7F) << (7 * index)
        if byte < 0x80:
            return number, position + index + 1
    raise ValueError("a number is cut short")


def fields(data):
    position = 0
    while position < len(data):
        tag, position = read_varint(data, position)
        number, position = read_varint(data, position)
        if tag & 7 == 0:
            yield tag >> 3, number
        elif tag & 7 == 2 and position + number <= len(data):
            yield tag >> 3, data[position : position + number]
            position += number
        else:
            raise ValueError(f"field {tag >> 3} is malformed")


def decode(data):
    frame = {"headers": {}, "payload": b""}
    for field, value in fields(data):
        if (field in NUMBERS) != isinstance(value, int):
            raise ValueError(f"field {field} has the wrong type")
        if field in NUMBERS:
            frame[NUMBERS[field]] = value
        elif field == PAYLOAD:
            frame["payload"] = value
        elif field == HEADERS:
            header = dict(fields(value))
            if not all(isinstance(header.get(part), bytes) for part in (1, 2)):
                raise ValueError("a header needs both a key and a value")
            frame["headers"][header[1].decode()] = header[2].decode()
    if missing := [name for name in NUMBERS.values() if name not in frame]:
        raise ValueError(f"required fields are missing: {missing}")
    return frame
