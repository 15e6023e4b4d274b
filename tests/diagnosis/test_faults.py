import pytest
from hypothesis import given
from hypothesis import strategies as st

import envharness as eh
from envharness.diagnosis import faults
from envharness.diagnosis.diagnoser import Diagnoser
from envharness.diagnosis.reply_shapes import shape_of, worded_as
from tests.diagnosis.logs import call, look, modes_of, refund, says, shop, wins, written
from tests.shell import invoke

TIMED_OUT = "upstream request timed out after 30000ms"
PAGE = "<html><head><title>502 Bad Gateway</title></head><body>nginx</body></html>"


def faults_of(episodes, **options):
    result = Diagnoser(**options).read(episodes).diagnosis()
    return [(fault.tool, fault.kind, fault.count) for fault in result.faults]


@pytest.mark.parametrize(
    ("reply", "kind"),
    [
        (TIMED_OUT, "timeout"),
        (PAGE, "error_page"),
        ("", "empty"),
        ('{"order_id": "A1", "cen', "truncated"),
        ('{"error": {"code": 429, "message": "slow down"}}', "rate_limit"),
        ("ECONNRESET", "connection"),
        ("Zeitüberschreitung der Anfrage", "timeout"),
        ("rpc error: code = Unavailable desc = transport is closing", "server_error"),
        ("Palvelin ei vastaa", "unusual"),
    ],
)
def test_a_reply_that_is_unusual_for_its_tool_is_a_fault(reply, kind):
    hit = shop(1, (look(1)[0], reply), look(1), refund(1), won=True)
    assert faults_of([hit, *wins()]) == [("get_order", kind, 1)]
    assert next(Diagnoser().reading([hit, *wins()]))[0].turns[0].refused


def test_what_merely_speaks_of_a_fault_or_finds_nothing_is_none():
    def ticket(n, text):
        return call("get_ticket", n=n), f'{{"ticket": {n}, "text": "{text}"}}'

    log = [shop(n, ticket(n, "Thanks"), (call("ping"), ""), look(n), won=True) for n in range(8)]
    others = [
        ticket(9, "My request timed out"),
        (says("Anything else?"), "Your site gave a 502 Bad Gateway."),
        (call("bash", command="cat log"), TIMED_OUT),
        (look(9)[0], "Order not found."),
        (call("get_order", order_id="x"), "!Error: that is no order id"),
        look(9),
    ]
    assert faults_of([shop(9, *others, won=False), *log]) == []


def test_a_user_can_name_a_fault(tmp_path):
    stale = refund(1, reply='{"status": "E_STALE"}')
    log = written(tmp_path / "log.jsonl", [shop(1, look(1), stale, won=False), *wins()])
    assert eh.diagnose(log).faults == []
    assert [f.kind for f in eh.diagnose(log, fault_patterns="E_ST[A-Z]+").faults] == ["declared"]
    done = invoke(["diagnose", log, "--fault", "(E"])
    assert done.status == 2 and "--fault" in done.stderr and "no regular expression" in done.stderr


LOST = refund(1, reply=TIMED_OUT)


@pytest.mark.parametrize(
    ("steps", "blind"),
    [
        ([look(1), LOST, refund(1)], [3]),
        ([look(1), LOST, (says("One moment."), "Fine."), refund(1)], [4]),
        ([look(1), LOST, look(1), refund(1)], None),
        ([look(1), refund(1, reply="429 Too Many Requests"), refund(1)], None),
        ([(look(1)[0], TIMED_OUT), look(1), refund(1)], None),
        ([refund(1, reply=TIMED_OUT, idempotency_key="k"), refund(1, idempotency_key="k")], None),
        ([refund(1, reply=TIMED_OUT, idempotency_key="k"), refund(1, idempotency_key="m")], [2]),
    ],
)
def test_only_a_write_that_is_sent_again_unchecked_is_a_blind_retry(steps, blind):
    assert modes_of([shop(1, *steps, won=False), *wins()])["e1"].get("blind_retry") == blind


def retries(count):
    return [
        shop(n, look(n), refund(n, reply=TIMED_OUT), refund(n), won=False) for n in range(count)
    ]


def test_a_blind_retry_ranks_first_and_is_exercised_by_lost_replies():
    result = Diagnoser().read(retries(10) + wins()).diagnosis()
    top = result.findings[0]
    assert (top.mode, top.confident) == ("blind_retry", True)
    assert top.components == ["lost_replies", "empty_replies", "wrapped_replies"]
    assert [f.mode for f in result.findings if f.blame == "env"] == ["tool_fault"]
    assert result.faults[0].message == TIMED_OUT and result.faults[0].calls == 32


def test_only_a_batch_is_read_ahead(monkeypatch):
    monkeypatch.setattr(faults, "BATCH_STEPS", 30)
    log = iter(wins(100))
    next(Diagnoser().reading(log))
    assert len(list(log)) == 90


@given(st.text(alphabet='{}[]":,<>/ \\htmlerro5023', max_size=40) | st.text())
def test_any_reply_has_a_shape_that_blanks_do_not_change(reply):
    shape = shape_of(reply)
    assert shape == shape_of(f" {reply}\n")
    assert worded_as(reply, shape.form) in (None, *faults.FaultKind)


def test_a_user_may_say_which_tools_write(tmp_path):
    log = written(tmp_path / "log.jsonl", retries(10) + wins(20))
    found, told = eh.diagnose(log), eh.diagnose(log, writes="get_order")
    assert (found.writes, told.writes) == (["refund"], ["get_order"])
    assert ["blind_retry" in (f.mode for f in d.findings) for d in (found, told)] == [True, False]


@pytest.mark.parametrize("name", ["blind_retry", "tool_fault", "untested_edit", "never_told"])
def test_a_users_detector_cannot_silence_a_built_in_mode(tmp_path, name):
    log = written(tmp_path / "log.jsonl", wins(2))
    with pytest.raises(eh.InputError, match="Give it another name"):
        eh.diagnose(log, detectors=[eh.Detector(name, "Mine.", lambda episode: [])])
