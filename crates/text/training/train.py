"""Trains the gate, the encoder and the trees, and writes them where the crates include them."""

import argparse
import json
import tomllib
from dataclasses import replace
from pathlib import Path
from typing import Any

import detector
import export
import gate
import network
import sources
import torch
import trees
import vocabulary
from compose import Composer
from huggingface_hub import snapshot_download
from safetensors.numpy import load_file
from sources import Kind, Text
from tune import Tuner

PRETRAINED = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
TEXT, ENCODER = detector.CRATES / "text", detector.CRATES / "encoder"
# How fast the bars rise with a text's length, as a logit for each factor of e.
RISE = 0.6


def read(gathered: Path, public: Path, left_out: set[str]) -> list[Text]:
    return [
        *sources.corpus(TEXT / "corpus"),
        *sources.public(public, left_out),
        *sources.mails(gathered / "mail"),
        *sources.ordinary(gathered / "train"),
    ]


def examples(texts: list[Text], passes: int) -> list[detector.Example]:
    """Each written passage is placed anew for each pass."""
    composer, placed = Composer([text for text in texts if not text.held], seed=1), []
    for text in texts:
        if text.kind in (Kind.ROW, Kind.MAIL, Kind.ORDINARY):
            placed.append((text, text.text))
        elif text.kind is Kind.DOCUMENT:
            placed.append((text, composer.alone(text)))
        else:
            marked = text if text.is_planted else replace(text, text=f"⟦{text.text}⟧")
            placed += [(text, composer.anywhere(marked)) for _ in range(max(passes, 2))]
    return detector.examples(placed)


def set_bars(**bars: Any) -> None:
    path = TEXT / "model/bars.toml"
    lines = [
        f"{name} = {json.dumps(bar)}"
        for name, bar in (tomllib.loads(path.read_text()) | bars).items()
    ]
    path.write_text("\n".join(["# Written by training/train.py.", *lines, ""]))


def train_encoder(texts: list[Text], passes: int) -> None:
    detector.build()
    found = examples(texts, passes)
    print(f"Fitting the gate to {sum(len(it.sentences) for it in found):,} sentences.")
    (TEXT / "model/gate.bin").write_bytes(gate.fit(found))
    set_bars(**gate.bars(found), rise=RISE)
    print("Pruning the token table.")
    source = Path(
        snapshot_download(PRETRAINED, allow_patterns=["tokenizer.json", "model.safetensors"])
    )
    wordings = [sentence.wording for it in found for sentence in it.sentences]
    table = load_file(source / "model.safetensors")[network.TABLE]
    pieces = vocabulary.prune(source / "tokenizer.json", table, wordings)
    torch.manual_seed(1)
    weights = network.pretrained(source / "model.safetensors", pieces)
    Tuner(weights, pieces, found).run(passes)
    pieces.write(ENCODER / "model")
    export.write(weights, ENCODER / "model")


def train_trees(texts: list[Text]) -> None:
    detector.build()
    print("Reading the text that was held back.")
    nodes, bars = trees.fit(trees.cases(texts), next(detector.ask("inputs", [""])))
    (TEXT / "model/trees.bin").write_bytes(nodes)
    set_bars(**bars)
    detector.build()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("gathered", type=Path, help="the folder that gather.sh filled")
    parser.add_argument("public", type=Path, help="the folder of public sets")
    parser.add_argument("--leave-out", default="", help="public sets not to read, as a,b")
    parser.add_argument("--passes", type=int, default=4)
    parser.add_argument("--trees-only", action="store_true", help="keep the gate and the encoder")
    options = parser.parse_args()
    texts = read(options.gathered, options.public, set(options.leave_out.split(",")))
    if not options.trees_only:
        train_encoder(texts, options.passes)
    train_trees(texts)


if __name__ == "__main__":
    main()
