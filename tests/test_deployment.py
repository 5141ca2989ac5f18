import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest
import yaml
from ray.autoscaler._private.util import prepare_config, validate_config

ROOT = Path(__file__).parents[1]


def test_cluster_yaml_fits_rays_schema():
    written = yaml.safe_load((ROOT / "cluster.yaml").read_text())
    config = prepare_config(written)
    validate_config(config)
    workers = config["available_node_types"]["spot"]
    assert workers["node_config"]["InstanceMarketOptions"] == {"MarketType": "spot"}
    assert workers["min_workers"] < workers["max_workers"]
    (source,) = config["file_mounts"]
    for role in ("head", "worker"):
        assert config[f"{role}_setup_commands"] == [f'pip install -c {source}/constraints.txt "{source}[cluster]"']
    assert f"--env AWS_REGION={config['provider']['region']}" in config["docker"]["run_options"]
    with pytest.raises(jsonschema.ValidationError):
        validate_config(prepare_config(written | {"max_wokers": 1}))


def test_the_slurm_script_parses():
    subprocess.run(["bash", "-n", ROOT / "slurm.sbatch"], check=True)


def test_a_run_does_without_fcntl_which_windows_lacks(tmp_path):
    program = (
        "import sys; sys.modules['fcntl'] = None; import slsweep; "
        "slsweep.run({'model': {'family': 'sk', 'size': 4, 'beta': 1}}, sys.argv[1], workers=0, report=False)"
    )
    subprocess.run([sys.executable, "-c", program, tmp_path / "a.zarr"], check=True)
