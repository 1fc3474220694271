"""The policies that a deployment can use, kept up to date with their files."""

from pathlib import Path

import structlog

from policies.policy import PRESETS, Policy, build_policy, preset
from policies.schema import SettingsError, nearest
from policies.tokens import counter
from proxy.config.files import read_settings
from proxy.config.settings import Config

log = structlog.get_logger()


def load_policy(reference: str, config: Config) -> Policy:
    """`reference` is a preset, a name under `policies`, or a file."""
    target = config.policies.get(reference, reference)
    if target in PRESETS:
        return preset(target).with_budget(config.budget)
    path = Path(target)
    if not path.exists() and not path.suffix:
        raise SettingsError(f"unknown policy {path.name!r}; {nearest(path.name, [*PRESETS, *config.policies])}")
    data = read_settings(path)
    if not data:
        raise SettingsError(f"{path}: holds no keys")
    policy = build_policy({"name": reference if reference in config.policies else path.stem, **data}, str(path))
    try:
        counter(policy.budget.encoding)
    except (ValueError, OSError) as error:
        raise SettingsError(f"{path}: budget.encoding: {str(error).splitlines()[0]}") from None
    return policy.with_budget(config.budget)


class PolicyBook:
    def __init__(self, config: Config) -> None:
        self._config = config
        self.names = [*PRESETS, *config.policies]  # all that a request may ask for: never a file of its choosing
        references = [*self.names, config.policy, *(model.policy for model in config.models if model.policy)]
        self._versions = {reference: self._version(reference) for reference in references}
        self._policies = {reference: load_policy(reference, config) for reference in self._versions}
        self.problems: dict[str, str] = {}
        for client in config.clients:
            for name in set(client.policies or ()) - set(self.names):
                raise SettingsError(f"clients: {client.name}: unknown policy {name!r}; {nearest(name, self.names)}")

    def get(self, reference: str) -> Policy:
        version = self._version(reference)
        if version != self._versions[reference]:
            self._versions[reference] = version
            try:
                self._policies[reference] = load_policy(reference, self._config)
            except SettingsError as error:
                self.problems[reference] = str(error)
                log.error("policy_edit_ignored", cause=str(error), effect="the previous policy keeps running")
            else:
                self.problems.pop(reference, None)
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
