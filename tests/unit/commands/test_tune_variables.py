import os
import subprocess

from rocm_matrix.commands.tune.judge import SettingsChange
from rocm_matrix.commands.tune.workload import changed_variables
from rocm_matrix.environment.startup_hook import CUDNN_SWITCH, in_effect


def test_a_removed_setting_does_not_come_back_from_the_settings_file(tmp_path):
    variables = changed_variables({"MIOPEN_FIND_MODE": "2"}, SettingsChange(remove=("MIOPEN_FIND_MODE",)), tmp_path)
    assert "MIOPEN_FIND_MODE" not in variables
    assert in_effect({"MIOPEN_FIND_MODE": "2", "OTHER": "1"}, variables) == {"OTHER": "1"}


def test_tunable_op_writes_into_the_trials_folder(tmp_path):
    variables = changed_variables({}, SettingsChange(settings={"PYTORCH_TUNABLEOP_ENABLED": "1"}), tmp_path)
    assert variables["PYTORCH_TUNABLEOP_FILENAME"].startswith(str(tmp_path))


def test_the_cudnn_switch_reaches_real_torch(torch_env, tmp_path):
    code = "import torch; print(torch.backends.cudnn.enabled)"
    variables = changed_variables(os.environ, SettingsChange(settings={CUDNN_SWITCH: "False"}), tmp_path)
    printed = subprocess.check_output([torch_env, "-B", "-c", code], env=variables, encoding="utf-8")
    assert printed.strip() == "False"
