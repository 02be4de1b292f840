"""Where the benchmarks' authors publish their files, pinned by revision and hash."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class OfficialFile:
    dataset_type: str
    file_name: str
    size: int
    sha256: str
    base_url: str
    credit: str


_LOCOMO_URL = (
    "https://raw.githubusercontent.com/snap-research/locomo/"
    "3eb6f2c585f5e1699204e3c3bdf7adc5c28cb376/data"
)
_LOCOMO_CREDIT = (
    "LoCoMo: Maharana, Lee, Tulyakov, Bansal, Barbieri and Fang, ACL 2024, arXiv:2402.17753; "
    "published by Snap Research. Licence: CC BY-NC 4.0 (credit required, no commercial use)."
)
_LONGMEMEVAL_URL = (
    "https://huggingface.co/datasets/xiaowu0162/longmemeval-cleaned/resolve/"
    "98d7416c24c778c2fee6e6f3006e7a073259d48f"
)
_LONGMEMEVAL_CREDIT = (
    "LongMemEval: Wu, Wang, Yu, Zhang, Chang and Yu, ICLR 2025, arXiv:2410.10813. "
    "Licence: MIT, copyright 2024 Di Wu."
)


def _longmemeval(file_name: str, size: int, sha256: str) -> OfficialFile:
    return OfficialFile(
        "LongMemEval", file_name, size, sha256, _LONGMEMEVAL_URL, _LONGMEMEVAL_CREDIT
    )


OFFICIAL_FILES = {
    "locomo": OfficialFile(
        "LoCoMo",
        "locomo10.json",
        2_805_274,
        "79fa87e90f04081343b8c8debecb80a9a6842b76a7aa537dc9fdf651ea698ff4",
        _LOCOMO_URL,
        _LOCOMO_CREDIT,
    ),
    "longmemeval-oracle": _longmemeval(
        "longmemeval_oracle.json",
        15_388_478,
        "821a2034d219ab45846873dd14c14f12cfe7776e73527a483f9dac095d38620c",
    ),
    "longmemeval-s": _longmemeval(
        "longmemeval_s_cleaned.json",
        277_383_467,
        "d6f21ea9d60a0d56f34a05b609c79c88a451d2ae03597821ea3d5a9678c3a442",
    ),
    "longmemeval-m": _longmemeval(
        "longmemeval_m_cleaned.json",
        2_737_100_077,
        "9d79e5524794a2e6900a3aa9cb7d9152c5a3e8319c9a87c25494ba1eacee495f",
    ),
}
