from warpenv.cli import main

main(prog_name="warpenv")
