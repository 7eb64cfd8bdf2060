"""Copies the headers and licences of pinned conda-forge packages: fetch_headers.py PINS DEST"""

import asyncio
import shutil
import sys
import tempfile
from pathlib import Path

from rattler import Client, Gateway
from rattler.package_streaming import download_and_extract


async def fetch(pins: Path, dest: Path, tmp: Path) -> None:
    client = Client.default_client()
    gateway = Gateway(cache_dir=tmp / "index", client=client)
    for line in pins.read_text().splitlines():
        digest, pin = line.split(maxsplit=1)
        sha256 = bytes.fromhex(digest)
        # Only headers are kept, so one platform's packages serve every host.
        found = await gateway.query(["conda-forge"], ["linux-64"], [pin], recursive=False)
        record = next((r for records in found for r in records if r.sha256 == sha256), None)
        if record is None:
            raise LookupError(f"conda-forge has no package '{pin}' with the hash {digest}")
        name = record.name.normalized
        await download_and_extract(client, record.url, tmp / name, sha256)
        shutil.copytree(tmp / name / "include", dest / "include", dirs_exist_ok=True)
        shutil.copytree(tmp / name / "info/licenses", dest / "licenses" / name)


with tempfile.TemporaryDirectory() as scratch:
    asyncio.run(fetch(Path(sys.argv[1]), Path(sys.argv[2]), Path(scratch)))
