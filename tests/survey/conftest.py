import pytest

from prismd.sim.survey import SimSurvey, write_survey
from tests.survey.flights import SMALL, survey


@pytest.fixture(scope="session")
def flown(tmp_path_factory):
    folder, out = tmp_path_factory.mktemp("flight"), tmp_path_factory.mktemp("results")
    truth = write_survey(folder, SimSurvey(**SMALL, objects=20))
    survey(folder, out)
    return folder, out, truth
