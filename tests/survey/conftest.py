import pytest
from support import save_text

import drupe


@pytest.fixture
def estimate_csv(tmp_path):
    """Estimate from CSV text. The options that are tables may be text too."""

    def estimate(text, **options):
        for name in options.keys() & {"blocks", "sizes", "tagged"}:
            if isinstance(options[name], str):
                options[name] = save_text(tmp_path / f"{name}.csv", options[name])
        return drupe.estimate(save_text(tmp_path / "survey.csv", text), **({"trees": 50} | options))

    return estimate
