"""What a served name promises its clients, across reloads."""

from bdq.errors import ContractError
from bdq.spec import Spec


class Lineage:
    """The specs of the models that have had one name. A live client may know any of them."""

    def __init__(self, spec: Spec) -> None:
        self._specs: dict[str, Spec] = {}  # by contract
        self._contracts: set[str] = set()
        self.named_spec = spec  # the latest that has observation names, which requests may use
        self.add(spec)

    def add(self, spec: Spec) -> None:
        """Take a new model's spec, unless it conflicts with any earlier one.

        To compare only with the last would let metres become centimetres by way of a policy that
        declares no bounds.
        """
        for earlier in self._specs.values():
            if changed := spec.conflicts(earlier):
                raise ContractError(f"the new file changes the contract ({', '.join(changed)})")
        self._specs[spec.contract] = self._latest = spec
        self._contracts |= spec.known_contracts
        if spec.observation_names:
            self.named_spec = spec

    def accepts(self, contract: str) -> bool:
        # A hash of version 1 cannot be compared term by term, so earlier models' are remembered.
        return contract in self._contracts or self._latest.accepts(contract)
