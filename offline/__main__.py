from offline.cli.main import main

main(prog_name="python -m offline")
