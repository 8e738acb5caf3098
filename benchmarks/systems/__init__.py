"""The systems under test, one module each.

To add a peer, write a module here with a class `Fitted`, and give it a line in `PEERS`. `Fitted(train, seed=,
**options)` does the fitting; `sample(n, seed, do)` gives an Arrow table of the training schema; a causal system also
has `counterfactual(records, do, seed)`, which may raise NotImplementedError. An estimator of effects has `effect` and
`effect_by_record` instead, and may have `interval`. A module is imported only by a worker in the peer's own
environment, and should import all that it needs at its top, where the clock is not yet running.
"""

from typing import NamedTuple


class Peer(NamedTuple):
    module: str
    suite: str
    environment: str  # The name of its file in `benchmarks/requirements`.


OURS = "nestcodec"
OUR_INTERVALS = "nestcodec interval"
TRUTH = "true model"
PEERS = {
    "dowhy": Peer("dowhy_gcm", "causal", "causal"),
    "flow": Peer("causal_flow", "causal", "causal"),
    "argn": Peer("tabular_argn", "fidelity", "argn"),
    "bart": Peer("bart", "effects", "effects"),
    "forest": Peer("causal_forest", "effects", "effects"),
    "aipw": Peer("aipw", "effects", "effects"),
}
MODULES = {OURS: "ours", OUR_INTERVALS: "our_intervals", TRUTH: "truth"}
MODULES |= {name: peer.module for name, peer in PEERS.items()}
