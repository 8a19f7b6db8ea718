"""The samples' judge has one port for good, and never shares it. These tests use ports of their own."""

import socket
import tempfile
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from tests.compatibility.stage import SampleJudge


@pytest.fixture
def holder(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with socket.create_server(("127.0.0.1", 0)) as listening:
        listening.setblocking(False)
        yield listening


def test_a_busy_port_is_named_and_its_holder_hears_nothing(holder):
    port = holder.getsockname()[1]

    with pytest.raises(RuntimeError, match=f"need port {port} .*in use"), SampleJudge(port):
        pass

    with pytest.raises(BlockingIOError):
        holder.accept()


def test_a_second_judge_waits_for_the_first(holder):
    port = holder.getsockname()[1]
    holder.close()

    def serve():
        with SampleJudge(port) as judge:
            return judge.url

    with ThreadPoolExecutor() as threads:
        with SampleJudge(port) as first:
            second = threads.submit(serve)
            assert not wait([second], timeout=0.1).done
        assert second.result() == first.url
