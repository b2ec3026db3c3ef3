import pytest

from mmtk.training.nmt.translation_task import TranslationTask


@pytest.fixture
def script_validations(monkeypatch, tmp_path):
    """Validates every 2 steps with the given `scores`. Returns the contents of the weight files that were validated."""

    def install(metric, scores):
        weight_files = []

        def validate(self):
            (directory := tmp_path / f"validation-{len(weight_files)}").mkdir()
            self.save(directory)
            weight_files.append((directory / "model.safetensors").read_bytes())
            return {metric: scores[len(weight_files) - 1]}

        monkeypatch.setattr("mmtk.training.step_scheduler._MIN_VALIDATION_INTERVAL", 2)
        monkeypatch.setattr(TranslationTask, "validate", validate)
        return weight_files

    return install
