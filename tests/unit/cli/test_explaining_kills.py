from unittest.mock import Mock

import pytest

from gpuwarden.cli.run import _explain_kills
from gpuwarden.model.kills import KILLS


@pytest.mark.parametrize("kind", KILLS)
def test_every_way_of_ending_a_job_is_explained_in_its_log(kind, capsys):
    events = [{"kind": "run_started", "message": "started"}, {"kind": kind, "message": "why"}]
    _explain_kills(Mock(request=lambda *_: {"events": events}), "run-1")
    assert capsys.readouterr().err == "gpuwarden: why\n"
