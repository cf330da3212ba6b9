# shellcheck shell=bash
# What the scripts in this folder share.

root=$(dirname "$(dirname "$(realpath "${BASH_SOURCE[0]}")")")
outcomes=()
failed=0

# configure FOLDER [MESON_OPTION]...
configure() {
    local folder=$root/$1 command=(meson setup "$root/$1" "$root") output
    shift
    [[ -f $folder/build.ninja ]] && command+=(--reconfigure)
    output=$("${command[@]}" "$@" 2>&1) || {
        echo "$output" >&2
        return 1
    }
}

build_program() {
    [[ -f $root/build/build.ninja ]] || configure build
    ninja -C "$root/build" src/cli/millrace >&2
}

# step NAME COMMAND...: runs it and notes the outcome. A failure does not stop later steps.
step() {
    local name=$1 start=$SECONDS outcome=ok
    shift
    printf '\n== %s\n' "$name"
    "$@" || outcome=FAILED failed=1
    outcomes+=("$(printf '%-6s %4d s  %s' "$outcome" $((SECONDS - start)) "$name")")
}

finish() {
    printf '%s\n' "" "${outcomes[@]}"
    exit "$failed"
}
