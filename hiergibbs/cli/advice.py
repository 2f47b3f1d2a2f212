"""The options that stand for what the library's messages advise."""

import re

_OPTIONS = {
    r"precision a value|[Ff]ix (the noise|noise_|the precisions)|noise's precision, or": (
        "--noise-sd and --prior-sd fix the precisions, at 1/sd^2"
    ),
    r"gain, offset and read_sd": "give --gain, --offset and --read-noise",
    r"PoissonNoise": "--counts is Poisson noise",
    r"growth=True": "--gain infer --read-noise infer lets the noise grow",
    r"correlation=True": "deconvolve allows for correlation if no option sets the noise",
    r"set them to NaN": "leave them out with --mask",
    r"square root as sd": "give them as --variance",
    r"background component": "give --background",
    r"Model\(None, y\)": "hiergibbs smooth needs no PSF",
}
_ARGUMENTS = "center|nonnegative|regions|saturation|spacing|time_limit"


def with_options(message: str) -> str:
    """Add to a message how its remedies are spelled on the command line."""
    hints = [hint for remedy, hint in _OPTIONS.items() if re.search(remedy, message)]
    for name in dict.fromkeys(re.findall(rf"\b({_ARGUMENTS})=", message)):
        hints.append(f"{name}= is --{name.replace('_', '-')}")
    return f"{message.rstrip('.')}. On the command line, {'; '.join(hints)}." if hints else message
