"""`nelcraft sif-script`"""

import click

from nelcraft.base.locations import AGENTS

DOCUMENTS = ()


@click.command("sif-script")
def command() -> None:
    """Print the script that checks or builds GDPVal's sandbox image.

    The script stands alone, so it can be run where the image belongs:

    \b
      nelcraft sif-script | ssh LOGIN_HOST bash -s -- /shared/images
      nelcraft sif-script | ssh LOGIN_HOST bash -s -- --check /shared/images
      nelcraft sif-script | bash -s -- --help
    """
    click.echo((AGENTS / "scripts" / "gdpval-sif.sh").read_bytes(), nl=False)
