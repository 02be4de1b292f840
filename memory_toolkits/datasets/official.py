"""Where the benchmarks' authors publish their files, pinned by hash and revision."""

from dataclasses import dataclass, replace


@dataclass(frozen=True, slots=True)
class OfficialFile:
    dataset_type: str
    file_name: str
    size: int
    sha256: str
    base_url: str
    credit: str
    needs: tuple["OfficialFile", ...] = ()  # Files that have to lie beside it.
    folder: str = ""  # Where the dataset is a folder of files, its name.
    commit: str = ""  # Pins thousands of files at once: `file_name` is then a folder in git.

    @property
    def with_needs(self) -> tuple["OfficialFile", ...]:
        return (*self.needs, self)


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
_BEAM_CREDIT = (
    "BEAM: Tavakoli, Salemi, Ye, Abdalla, Zamani and Mitchell, arXiv:2510.27246. "
    "Licence: reported as CC BY-SA 4.0."
)
_PERSONAMEM_URL = (
    "https://huggingface.co/datasets/bowen-upenn/PersonaMem-v1/resolve/"
    "fd7c30f071d5c2ee2a211506783be222d7b6002e"
)
_PERSONAMEM_CREDIT = (
    "PersonaMem: Jiang et al., arXiv:2504.14225. Licence: MIT, copyright 2024 bowen-upenn."
)
_REALTALK_URL = (
    "https://raw.githubusercontent.com/danny911kr/REALTALK/"
    "b903e06a9770bf4e5fe9018c3e132889666d3b4a/data"
)
_REALTALK_CREDIT = (
    "REALTALK: Lee et al., arXiv:2502.13270. These are real people's messages, "
    "and the authors state no licence."
)
_REALTALK_CHATS = [
    OfficialFile("REALTALK", f"Chat_{name}.json", size, sha256, _REALTALK_URL, _REALTALK_CREDIT)
    for name, size, sha256 in (
        ("1_Emi_Elise", 236_990,
         "4e947998a751a1ba2c3710fc873b90fbcbc234fda7a5e4e75db2b762e0f25a36"),
        ("2_Kevin_Elise", 228_327,
         "4ac6e319c206731aa9a025c93325eb1edb43686cf39473f058c87ae7deb2d62a"),
        ("3_Kevin_Paola", 231_570,
         "10c9208016538cbe7a28aafa6cfd72587b072677964c36ec242159fdf58961f2"),
        ("4_Emi_Paola", 232_501,
         "80aa012ed6a918f5b317bd942b4d4811a158d27a6e07b7a5c6182994107a9367"),
        ("5_Nicolas_Nebraas", 466_832,
         "32dd7c45786b1a26861dc1574a1bb698a855196fd2ae3fc0c091f3c9ab2d6d06"),
        ("6_Vanessa_Nicolas", 467_008,
         "9d5ee072ab5a0667ef71d5644d7cd3a4c6777a1e6e2252bf306f310d982e40ac"),
        ("7_Nebraas_Vanessa", 383_849,
         "b5716bb093217980e747dec0d98996829b569febc09587a025efc6b79806e9ce"),
        ("8_Akib_Muhhamed", 364_402,
         "814f64ad7e8a46f0398f550fe84184e2ba495a292290b9ff96ffc95448280800"),
        ("9_Fahim_Akib", 400_397,
         "05b9b4331bf0e25a2a64dc89c404622c83a61ab5e7c935fb7d844449caf6dd39"),
        ("10_Fahim_Muhhamed", 283_618,
         "26135a9e3482f40bea4c71de570a2d994a361848111067e60587be1dd82a0127"),
    )
]  # fmt: skip


def _longmemeval(file_name: str, size: int, sha256: str) -> OfficialFile:
    return OfficialFile(
        "LongMemEval", file_name, size, sha256, _LONGMEMEVAL_URL, _LONGMEMEVAL_CREDIT
    )


def _beam(
    tier: str,
    *parts: tuple[int, str],
    revision: str = "BEAM/resolve/3205395e897e7318c7b094ef4e6047b9b82dbb03",
) -> OfficialFile:
    url = f"https://huggingface.co/datasets/Mohammadta/{revision}/data"
    first, *others = (
        OfficialFile("BEAM", f"{tier}-{n:05}-of-{len(parts):05}.parquet", *part, url, _BEAM_CREDIT)
        for n, part in enumerate(parts)
    )
    return replace(first, needs=tuple(others))


def _memora(tier: str, size: int) -> OfficialFile:
    url, commit = "https://github.com/geniesinc/Memora", "a6493188efc836d6511ed5e4163fe3ba87da30ff"
    credit = "Memora: arXiv:2604.20006, published at geniesinc/Memora. Licence: Apache-2.0."
    return OfficialFile(
        "Memora", f"data/{tier}", size, "", url, credit, (), f"memora/{tier}", commit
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
    "beam-100k": _beam(
        "100K", (5_429_768, "c0519be25907005ba873c927c50877471d550873039d96c041554d0075a78ace")
    ),
    "beam-500k": _beam(
        "500K", (33_956_263, "af05921c979355038e1761b7cde3d2dd713200dd3071b278de0200f6c7f30122")
    ),
    "beam-1m": _beam(
        "1M", (66_156_374, "41b5acbbb55a586b1305514ef9d9fb03365d9b3331b598a1c2dd7603d93ef533")
    ),
    "beam-10m": _beam(
        "10M",
        (153_844_664, "31d96fd47ec56221d202e68792f26c00e49467dd4b36ee105c36ebd19ef78ad5"),
        (189_980_875, "a4f13fe25af51d57405ae41008689c31d1421377f3efde56a024b441deb2ee65"),
        revision="BEAM-10M/resolve/9b2096193fe74e2837e4713e483351e19817773c",
    ),
    "realtalk": replace(_REALTALK_CHATS[-1], needs=tuple(_REALTALK_CHATS[:-1]), folder="realtalk"),
    "memora-weekly": _memora("weekly", 6_695_643),
    "memora-monthly": _memora("monthly", 25_201_413),
    "memora-quarterly": _memora("quarterly", 82_755_431),
    "personamem-32k": OfficialFile(
        "PersonaMem",
        "questions_32k.csv",
        1_305_366,
        "cccd34cf53e0bc4d9536c04cff5ca045156d9a4e227e83327112482840bbc93c",
        _PERSONAMEM_URL,
        _PERSONAMEM_CREDIT,
        needs=(
            OfficialFile(
                "PersonaMem",
                "shared_contexts_32k.jsonl",
                5_613_210,
                "217247ebfec9e8442fc53570c795ab69f21aad08745f7de78d9beab51b122d4a",
                _PERSONAMEM_URL,
                _PERSONAMEM_CREDIT,
            ),
        ),
    ),
}
