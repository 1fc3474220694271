"""The policies that a deployment can use, kept up to date with their files."""

from collections.abc import Mapping
from pathlib import Path

import structlog

from ctxfold.files import read_policy
from ctxfold.policies import ENGINE_VERSION
from ctxfold.policies.settings.policy import PRESETS, Policy, policy_from_text, preset
from ctxfold.policies.settings.schema import SettingsError
from ctxfold.proxy.config.settings import Config, unknown_policy

log = structlog.get_logger()


def load_policy(reference: str, config: Config) -> Policy:
    """`reference` is a preset, a name under `policies`, or a file."""
    target = config.policies.get(reference, reference)
    if target in PRESETS:
        return preset(target).with_budget(config.budget)
    path = Path(target)
    if not path.exists() and not path.suffix:
        raise SettingsError(unknown_policy(path.name, config))
    return read_policy(path, reference if reference in config.policies else path.stem).with_budget(config.budget)


class PolicyBook:
    def __init__(self, config: Config, last_good: Mapping[str, bytes] | None = None) -> None:
        """`last_good` is another book's `texts`. With it, a file that is broken now does not stop the start."""
        self._config = config
        self.names = config.policy_names
        references = [*self.names, *config.policy_references.values()]
        self.problems: dict[str, str] = {}
        if last_good:
            self._versions: dict[str, tuple[int, ...] | None] = dict.fromkeys(references)
            self._policies = {name: policy_from_text(text, ENGINE_VERSION) for name, text in last_good.items()}
        else:
            self._versions = {reference: self._version(reference) for reference in references}
            self._policies = {reference: load_policy(reference, config) for reference in self._versions}

    @property
    def texts(self) -> dict[str, bytes]:
        return {reference: policy.text for reference, policy in self._policies.items()}

    def get(self, reference: str) -> Policy:
        version = self._version(reference)
        if version != (before := self._versions[reference]):
            self._versions[reference] = version
            try:
                self._policies[reference] = load_policy(reference, self._config)
            except SettingsError as error:
                self.problems[reference] = str(error)
                log.error("policy_edit_ignored", cause=str(error), effect="the previous policy keeps running")
            else:
                self.problems.pop(reference, None)
                if before is not None:
                    log.info("policy_reloaded", policy=self._policies[reference].name)
        return self._policies[reference]

    def refresh(self) -> None:
        for reference in self._versions:
            self.get(reference)

    def _version(self, reference: str) -> tuple[int, ...]:
        target = self._config.policies.get(reference, reference)
        if target in PRESETS:
            return ()
        try:
            status = Path(target).stat()
        except OSError:
            return ()
        return status.st_mtime_ns, status.st_size, status.st_ino
