import pytest

from influx.harness import points
from servers import InfluxDb, VictoriaMetrics


@pytest.fixture
def influxdb(tmp_path):
    with InfluxDb(tmp_path / "influxdb") as server:
        yield server


def numbers(influxdb, source="m") -> list[int]:
    return [row[1] for one in influxdb.query(f"SELECT n FROM {source}") for row in one["values"]]


def test_auto_finds_the_old_api_and_keeps_nanoseconds(influxdb, start):
    output = start(influxdb.url + "/")
    output.submit(['m,tenant=训练 s="two\nlines" 1700000000123456789'])
    output.reaches(up=True, written=1)
    assert influxdb.query("SELECT s, tenant FROM m")[0]["values"] == [
        [1700000000123456789, "two\nlines", "训练"]
    ]
    assert output.changes == []


def test_victoria_metrics_takes_the_new_api(tmp_path, start):
    with VictoriaMetrics(tmp_path / "victoria") as victoria:
        output = start(victoria.url, api="v2", org="lab")
        output.submit(points(50))
        output.reaches(written=50)
        assert victoria.query("m_n")[0]["values"] == list(range(50))


@pytest.mark.parametrize("bad", ["m n=0.5 1700000000000000001", "m n= 1", 'm s="unclosed 1'])
def test_a_bad_line_costs_only_itself(influxdb, start, bad, caplog):
    output = start(influxdb.url)
    output.submit(points(1))
    output.reaches(written=1)
    output.submit([*points(9, 1), bad, *points(10, 10)])
    output.reaches(written=20, rejected=1, spool_bytes=0)
    assert numbers(influxdb) == list(range(20))
    assert output.changes == [] and caplog.text.count("rejects points") == 1


def test_no_point_is_missing_after_an_outage_and_a_restart(influxdb, start, folder):
    first = start(influxdb.url)
    first.submit(points(10))
    first.reaches(written=10)
    influxdb.stop()
    first.spools(points(10, 10))
    assert "cannot be reached" in first.problem()
    first.submit(points(10, 20))
    first.close()

    second = start(influxdb.url)
    second.submit(points(10, 30))
    second.reaches(up=False)
    influxdb.start()
    second.reaches(written=30, spool_bytes=0, dropped=0)
    assert numbers(influxdb) == list(range(40))
    second.recovers()
    assert len(second.changes) == 2
    assert list(folder.iterdir()) == []


@pytest.mark.parametrize(
    ("bucket", "remedy", "source"),
    [
        ("other", "CREATE DATABASE other", "other..m"),
        ("gpuwarden/p", "CREATE RETENTION POLICY p ON gpuwarden DURATION INF REPLICATION 1", "p.m"),
    ],
)
def test_a_missing_destination_is_waited_for(influxdb, start, bucket, remedy, source):
    output = start(influxdb.url, bucket=bucket)
    output.spools(points(5))
    assert f"cannot write to '{bucket}'" in output.problem()
    influxdb.query(remedy)
    output.reaches(written=5, rejected=0)
    assert numbers(influxdb, source) == list(range(5))


def test_a_wrong_password_is_waited_out(tmp_path, start):
    login = tmp_path / "login"
    login.write_text("agent:wrong")
    with InfluxDb(tmp_path / "influxdb", login="agent:pass:wörd") as influxdb:
        output = start(influxdb.url, token_file=login)
        output.spools(points(5))
        assert "refuses the token" in output.problem()
        login.write_text("agent:pass:wörd\n")
        output.reaches(written=5, rejected=0)
        assert "pass:w" not in influxdb.log()


def test_a_body_limit_splits_the_batch(tmp_path, start):
    with InfluxDb(tmp_path / "influxdb", http="max-body-size = 1000") as influxdb:
        output = start(influxdb.url)
        output.submit(points(1000))
        output.reaches(written=1000, rejected=0)
        assert " 413 " in influxdb.log() and numbers(influxdb) == list(range(1000))


def test_the_wrong_api_or_scheme_is_explained(influxdb, start):
    for url, api, words in [
        (influxdb.url, "v2", "check the url and api"),
        (influxdb.url.replace("http", "https"), "auto", "should be http"),
    ]:
        output = start(url, api=api, spool_mib=0)
        output.submit(points(1))
        assert words in output.problem()
