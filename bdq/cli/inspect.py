import json
from argparse import Namespace
from collections.abc import Iterator

from bdq.layout import name_of
from bdq.spec import MASK_KEY, Spec

from .arguments import Output, Parser
from .sources import add_source, open_source, run_folder

MOST_BINS_SHOWN = 9


def add_arguments(parser: Parser) -> None:
    add_source(parser)


def run(arguments: Namespace, output: Output) -> None:
    if folder := run_folder(arguments):  # its spec alone, which needs no torch
        spec, digest = folder.spec(arguments.checkpoint), None
    else:
        with open_source(arguments) as actor:
            spec, digest = actor.spec, actor.digest
    identity = {"digest": digest, "contract": spec.contract}
    if arguments.json:
        output(
            json.dumps(
                {
                    **identity,
                    **spec.to_dict(),
                    "wrappers": spec.wrappers,
                    "observation_names": spec.observation_names,
                }
            )
        )
        return
    facts = {**identity, "control period": spec.control_period}
    facts |= {"wrappers": ", ".join(spec.wrappers or ()) or None, **spec.provenance}
    for name, value in facts.items():
        if value is not None:
            output(f"{name:<16}{_plain(str(value))}")
    output(*_layout_lines(spec), sep="\n")


def _layout_lines(spec: Spec) -> Iterator[str]:
    layout = spec.observation
    yield f"\nobservation: {layout.row_dtype} {list(layout.row_shape)}"
    for field, span in zip(layout.fields, layout.slices, strict=True):
        name = name_of(layout.name, field.path)
        yield f"  {span.start}:{span.stop}  {name}  {field.kind} {list(field.shape)}"
    for index, name in enumerate(spec.observation_names or ()):
        yield f"    {index}  {_plain(name)}"
    if state := spec.state:
        yield f"\nstate: float32 [{spec.state_size}]"
        yield f"  history {state.history}\n  smoothing {state.smoothing:g}"
        if state.max_change:
            yield "  max_change " + " ".join(
                "none" if x is None else f"{x:g}" for x in state.max_change
            )
    if spec.masked:
        yield f"\nmask: bool [{spec.mask_size}], required"
    if spec.mask_in_observation:
        yield f"\nmask: observation[{MASK_KEY!r}]"
    yield f"\naction: float32 [{spec.action.size}]"
    for index, (name, low, high) in enumerate(
        zip(spec.branch_names, *spec.action_bounds, strict=True)
    ):
        bins = spec.bins[index] if spec.bins else ()
        unbinned = "whole numbers" if spec.action.whole[index] else "continuous"
        kind = f"{len(bins)} bins" if bins else unbinned
        if 0 < len(bins) <= MOST_BINS_SHOWN:
            kind += ": " + " ".join(f"{value:.4g}" for value in bins)
        yield f"  {index}  {_plain(name)}  {low:g} to {high:g}  {kind}"


def _plain(text: str) -> str:
    """Text from a file, with no control characters for the terminal to act on."""
    return text if text.isprintable() else repr(text)
