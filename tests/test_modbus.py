import pytest
from support import SERVER, Talk, decode, frames_of, mbap

from stillwell.core.addresses import host_id
from stillwell.core.spaces import COIL, DISCRETE_INPUT, HOLDING_REGISTER, INPUT_REGISTER
from stillwell.core.terms import (
    CONTROL,
    MALFORMED,
    MODBUS,
    OTHER,
    READ,
    REFUSED,
    REQUEST,
    RESPONSE,
    TCP,
    UNPAIRED,
    WRITE,
)
from stillwell.sensor.inventory import Inventory


def readings(decoded):
    return [(op["address"], op["values"]) for op in decoded.operations if op["outcome"] == RESPONSE]


@pytest.mark.parametrize(
    ("request_body", "response_body", "space", "values"),
    [
        ("01 0013 000a", "01 02 cd01", COIL, [1, 0, 1, 1, 0, 0, 1, 1, 1, 0]),
        ("02 0013 0003", "02 01 05", DISCRETE_INPUT, [1, 0, 1]),
        ("03 0013 0002", "03 04 022b ffff", HOLDING_REGISTER, [555, 65535]),
        ("04 0013 0001", "04 02 000a", INPUT_REGISTER, [10]),
    ],
)
def test_reads(request_body, response_body, space, values):
    decoded = Talk().ask(request_body).answer(response_body).decode()
    assert decoded.column("action", "outcome", "space", "address", "values", "latency_ns") == [
        (READ, REQUEST, space, 19, [], 0),
        (READ, RESPONSE, space, 19, values, 2_000_000),
    ]


@pytest.mark.parametrize(
    ("body", "space", "count", "values"),
    [
        ("05 0013 ff00", COIL, 1, [1]),
        ("05 0013 0000", COIL, 1, [0]),
        ("06 0013 0003", HOLDING_REGISTER, 1, [3]),
        ("0f 0013 0003 01 06", COIL, 3, [0, 1, 1]),
        ("10 0013 0002 04 000a 0102", HOLDING_REGISTER, 2, [10, 258]),
        ("16 0013 00f2 0025", HOLDING_REGISTER, 1, [0xF2, 0x25]),
    ],
)
def test_writes_are_seen_without_waiting_for_an_answer(body, space, count, values):
    found = Talk().ask(body).decode().column("action", "space", "address", "count", "values")
    assert found == [(WRITE, space, 19, count, values)]


def test_function_23_reads_and_writes():
    decoded = Talk().ask("17 0003 0002 000e 0001 02 00ff").answer("17 04 0001 0002").decode()
    found = decoded.column("action", "address", "values")
    assert found == [(READ, 3, []), (WRITE, 14, [255]), (READ, 3, [1, 2])]
    assert decoded.counts["modbus"]["requests"] == 1


def test_exceptions_and_other_functions():
    talk = (
        Talk()
        .ask("03 0001 0001")
        .answer("83 02")
        .ask("08 0001 0000")
        .ask("08 0000 0000")
        .ask("5a 00")
    )
    assert talk.decode().column("function", "action", "outcome", "code")[1:] == [
        (3, READ, REFUSED, 2),
        (8, CONTROL, REQUEST, 0),
        (8, OTHER, REQUEST, 0),
        (90, OTHER, REQUEST, 0),
    ]


@pytest.mark.parametrize("ports", [(502, 50000), (502, 400), (5020, 50000), (50200, 1100)])
def test_a_capture_may_start_on_a_response(ports):
    talk = (
        Talk(*ports, handshake=False).answer("03 02 0001").ask("03 0009 0001").answer("03 02 0002")
    )
    decoded = talk.decode()
    assert decoded.column("outcome") == [UNPAIRED, REQUEST, RESPONSE]
    assert decoded.packets[["port", "to_server"]].tolist() == [(ports[0], n) for n in (0, 1, 0)]


def test_a_known_service_settles_an_ambiguous_start():
    talk = Talk(50200, 1100, handshake=False).ask("06 0001 0002")
    decoded = decode([frames_of(talk.packets)], services={(host_id(SERVER), TCP, 50200): MODBUS})
    assert decoded.column("outcome") == [REQUEST]


def test_replies_out_of_order_pair_by_transaction():
    talk = Talk().ask("03 0001 0001", transaction=7).ask("03 0002 0001", transaction=8)
    talk.answer("03 02 0016", transaction=8).answer("03 02 000b", transaction=7)
    assert readings(talk.decode()) == [(2, [22]), (1, [11])]


@pytest.mark.parametrize("ids", [(0, 0), (7, 8)])
def test_a_device_that_always_answers_with_id_0_pairs_by_order(ids):
    talk = Talk().ask("03 0001 0001", transaction=ids[0]).ask("03 0002 0001", transaction=ids[1])
    talk.answer("03 02 000b", transaction=0).answer("03 02 0016", transaction=0)
    assert readings(talk.decode()) == [(1, [11]), (2, [22])]


@pytest.mark.parametrize("is_lost_by_the_capture", [True, False])
def test_a_missing_answer_does_not_shift_later_ones(is_lost_by_the_capture):
    talk = Talk().ask("03 0001 0001", transaction=0)
    if is_lost_by_the_capture:
        talk.answer("03 02 000b", lost=True, transaction=0)
    for address in (2, 3):
        talk.ask(f"03 000{address} 0001", transaction=0).answer(
            f"03 02 000{address}", transaction=0
        )
    step_ns = 2_000_000 if is_lost_by_the_capture else 10**9
    assert readings(decode([frames_of(talk.packets, step_ns)])) == [(2, [2]), (3, [3])]


def test_parsing_goes_on_through_a_function_scan():
    talk = Talk()
    for function in range(256):
        talk.ask(f"{function:02x} 0000 0000", transaction=function)
    decoded = talk.ask("06 0001 0002").decode()
    assert decoded.counts["modbus"]["requests"] == 257
    assert decoded.column("values")[-1] == [2]


def test_parsing_goes_on_after_a_bad_header():
    decoded = Talk().ask("03 0001 0001").send(0, b"\xff" * 9 + mbap("06 0001 0002")).decode()
    assert decoded.column("outcome", "values")[1:] == [(MALFORMED, []), (REQUEST, [2])]
    assert decoded.counts["modbus"]["invalid_header"] == 1


@pytest.mark.parametrize("handshake", [True, False])
def test_padding_does_not_hide_a_write(handshake):
    decoded = Talk(handshake=handshake).ask("06 0001 0002 dead").decode()
    assert decoded.column("outcome", "values") == [(MALFORMED, []), (REQUEST, [2])]


@pytest.mark.parametrize(("port", "reported"), [(502, 1), (80, 0)])
def test_other_traffic_is_not_modbus(port, reported):
    counts = Talk(port).send(0, b"GET / HTTP/1.1\r\n\r\n").decode().counts["modbus"]
    assert (counts["requests"], counts["other_traffic"]) == (0, reported)


def inventory_of(packets):
    return Inventory.of([frames_of(packets, 10**8)], 60).report()


def test_units_behind_one_gateway_are_separate_devices():
    talk = Talk()
    for unit in (1, 2):
        talk.ask(f"03 000{unit} 0001", transaction=0, unit=unit)
    for unit in (2, 1):
        talk.answer(f"03 02 000{unit}", transaction=0, unit=unit)
    assert talk.decode().column("unit", "address", "values")[2:] == [(2, 2, [2]), (1, 1, [1])]
    assert [device["unit"] for device in inventory_of(talk.packets)["devices"]] == [1, 2]


def test_a_new_connection_for_every_poll_is_one_conversation():
    talks = [Talk(502, port).ask("03 0001 0001").answer("03 02 0001") for port in range(1025, 1045)]
    (found,) = inventory_of([packet for talk in talks for packet in talk.packets])["conversations"]
    assert (found["server"], found["port"], found["app"]) == (SERVER, 502, "modbus")


def test_a_short_snap_length_loses_values_but_not_messages():
    talk = Talk()
    for _ in range(2):
        talk.ask("03 0000 0064").answer("03 c8" + "00" * 200)
    frames = frames_of(talk.packets)
    frames.records["captured"] = frames.records["captured"].clip(max=96)
    assert decode([frames]).column("outcome", "values") == [(REQUEST, []), (RESPONSE, [])] * 2
