#!/usr/bin/env bash
# Find, check or build GDPVal's sandbox image. This file stands alone, and can be read from stdin.
set -euo pipefail

GYM_VERSION=0.7.0
# What definition_digest gives for that Gym's gdpval.def.
GYM_DEFINITION_SHA256=f6a34714a72332ac998404fb9343a112b6c6366d7b9ac3b186ddc7c9471dccff

this_file=${BASH_SOURCE[0]:-}
check_only='' force='' definition='' image='' runtime=''
fault='' replaceable=''
lock='' partial='' scratch='' group=''

usage() {
    cat <<END
Usage: gdpval-sif.sh [--check] [--definition FILE] [--force] [IMAGE.sif | FOLDER]

Print the path of GDPVal's sandbox image, after building it if it is absent or does not run.
The image is gdpval-$GYM_VERSION.sif in FOLDER, by default \$GDPVAL_SIF_DIR.

  --check            Build nothing; check that the image runs and matches its definition.
  --definition FILE  Use this Apptainer definition instead of the one in NeMo Gym $GYM_VERSION.
  --force            Build even if there is a working image, and replace it.

Exit status: 0 fine, 1 no usable image, 2 wrong usage, 3 Apptainer is missing here.
END
}

say() { printf 'gdpval-sif: %s\n' "$*" >&2; }

die() {
    say "${*:2}"
    exit "$1"
}

read_arguments() {
    local place=''
    while (($#)); do
        case $1 in
            --check) check_only=1 ;;
            --force) force=1 ;;
            --definition=?*) definition=${1#*=} ;;
            --definition)
                [[ -n ${2:-} ]] || die 2 "--definition needs a file"
                definition=$2
                shift
                ;;
            -h | --help) usage && exit ;;
            -* | '') die 2 "cannot use the argument '$1'; see --help" ;;
            *)
                [[ -z $place ]] || die 2 "name one image or folder, not both $place and $1"
                place=$1
                ;;
        esac
        shift
    done
    [[ -z $check_only || -z $force ]] || die 2 "--check builds nothing, so it cannot be combined with --force"

    [[ -n $place || -n ${GDPVAL_SIF_DIR:-} ]] ||
        die 2 "set GDPVAL_SIF_DIR to a folder that the compute nodes share, or name the image or its folder"
    image=$(absolute "${place:-$GDPVAL_SIF_DIR}")
    if [[ -z $place || -d $image || ($image != *.sif && ! -e $image) ]]; then
        image=${image%/}/gdpval-$GYM_VERSION.sif
    fi
    if [[ -n $definition ]]; then
        definition=$(absolute "$definition")
        [[ -f $definition && -r $definition ]] || die 2 "cannot read the definition $definition"
    fi
}

# Links are kept, since the compute nodes may know a folder by that name only.
absolute() {
    case $1 in
        /*) printf %s "$1" ;;
        \~ | \~/*) printf %s "$HOME${1:1}" ;;
        *) printf %s "$PWD/$1" ;;
    esac
}

# The definition without the byte order mark and line ends that Windows editors add.
definition_text() { LC_ALL=C sed $'1s/^\xef\xbb\xbf//; s/\r$//' "$1"; }

# A digest of the definition and of the files that its %files sections copy in, in the order of their names.
definition_digest() (
    cd "${1%/*}/"
    {
        printf '%s\n' "${1##*/}"
        definition_text "$1" |
            awk '$1 ~ /^%/ { copying = $1 == "%files" && $2 != "from"; next }
                 copying && NF && $1 !~ /^#/ { split($0, quoted, "\""); print ($1 ~ /^"/ ? quoted[2] : $1) }' |
            while IFS= read -r pattern; do compgen -G "$pattern" || true; done |
            while IFS= read -r source; do find -L "$source" -type f; done
    } | LC_ALL=C sort -u | tr '\n' '\0' | xargs -0 cat -- | sha256sum | cut -d ' ' -f 1
)

need_runtime() {
    runtime=$(command -v apptainer || command -v singularity) ||
        die 3 "neither apptainer nor singularity is on PATH; load its module, or run this on a node that has it"
    runtime=$(absolute "$runtime")
}

# Succeeds if bash runs in the image. Otherwise sets $fault.
runs() {
    local output
    if [[ ! -e $1 ]]; then
        fault="is missing"
    elif [[ ! -s $1 ]]; then
        fault="is empty"
    elif [[ $(head -c 41 "$1" | tail -c 9 | tr -d '\0') != SIF_MAGIC ]]; then
        fault="is not a SIF image"
    else
        need_runtime
        output=$("$runtime" exec --cleanenv --contain --no-privs "$1" bash -c 'printf "sandbox %s" runs' 2>&1) &&
            [[ $output == *"sandbox runs"* ]] && return
        fault="does not run: $(tail -n 3 <<<"$output")"
    fi
    return 1
}

label() { sed -n "s/^nelcraft\.$1: //p" <<<"$2"; }

# Succeeds if the image came from the wanted definition, or nothing says otherwise. Otherwise sets $fault.
fits_definition() {
    local labels built_from gym
    labels=$("$runtime" inspect --labels "$image") || die 1 "cannot read the labels of $image"
    built_from=$(label definition_sha256 "$labels")
    gym=$(label gym "$labels")
    if [[ -n $definition ]]; then
        fault="was not built from $definition as it is now"
        [[ $built_from == "$(definition_digest "$definition")" && $gym == "$GYM_VERSION" ]]
    elif [[ -z $built_from ]]; then
        say "warning: $image does not say which definition it came from; it may not fit Gym $GYM_VERSION"
    elif [[ $(label definition "$labels") == custom && $gym == "$GYM_VERSION" ]]; then
        say "warning: $image came from a custom definition; compare only runs that used the same image"
    else
        fault="was built for Gym ${gym:-unknown}, from another definition than that of Gym $GYM_VERSION"
        [[ $built_from == "$GYM_DEFINITION_SHA256" ]]
    fi
}

# Succeeds if the image can be used. Otherwise sets $fault, and $replaceable if replacing it loses nothing.
is_good() {
    replaceable=''
    if [[ -e $image && ! (-f $image && -r $image) ]]; then
        fault="is not a file that you can read"
        return 1
    elif runs "$image"; then
        fits_definition
    else
        [[ $image != *.sif ]] || replaceable=1
        return 1
    fi
}

explain_and_fail() {
    local options=("$image")
    [[ -z $definition ]] || options=(--definition "$definition" "${options[@]}")
    [[ -n $replaceable ]] || options=(--force "${options[@]}")
    say "$image $fault"
    {
        echo "In ${image%/*}/:"
        # shellcheck disable=SC2012 # for people to read
        ls -lhq "${image%/*}/" 2>&1 | sed -n '/^total/d; 1,20s/^/  /p' | grep . || true
        [[ -n $replaceable ]] || echo "Other runs may depend on that file. Name another IMAGE.sif, or replace it."
        echo "To build the image:"
        if [[ -f $this_file ]]; then
            echo "  bash$(printf ' %q' "$this_file" "${options[@]}")"
        else
            # Quoted once for the user's shell, and once for the one that ssh starts.
            mapfile -t options < <(printf '%q\n' "${options[@]}")
            echo "  nelcraft sif-script | ssh LOGIN_HOST bash -s --$(printf ' %q' "${options[@]}")"
        fi
    } >&2
    exit 1
}

# Returns only if the image is to be built.
finish_unless_build_is_due() {
    [[ -z $force ]] || return 0
    if is_good; then
        printf '%s\n' "$image"
        exit 0
    fi
    [[ -z $check_only && -n $replaceable ]] || explain_and_fail
}

# Runs a command in the background and in a process group of its own, so that a signal is handled at once, and
# nothing that the command started outlives it.
interruptibly() {
    local status=0
    set -m
    "$@" &
    group=$!
    set +m
    wait "$group" || status=$?
    end_group
    return "$status"
}

end_group() {
    local signal
    for signal in TERM KILL; do
        kill "-$signal" -- "-$group" || break
        for _ in {1..50}; do
            kill -0 -- "-$group" || break
            sleep 0.1
        done
    done
    group=''
} 2>/dev/null

# The kernel drops the lock when its holder dies. The holder removes the file, so a waiter checks that
# the file it has locked is still the one in the folder.
take_lock() {
    local path=${image%/*}/.gdpval-sif.lock usual_umask
    usual_umask=$(umask)
    until [[ $path -ef /dev/fd/9 ]]; do
        umask 0
        # NFS wants a lock opened for writing; a sticky folder allows another user's to be read only,
        # and its holder may remove it in between.
        { exec 9>>"$path" || exec 9<"$path" || exec 9>>"$path"; } 2>/dev/null ||
            die 1 "cannot open $path; if no build is running, remove it"
        umask "$usual_umask"
        flock --nonblock 9 && continue
        say "waiting for another build in ${image%/*}"
        interruptibly flock 9 || die 1 "cannot lock $path; build in a folder that supports flock, and copy the image"
    done
    lock=$path
}

fetch_gym_definition() {
    say "fetching the definition from the package nemo-gym $GYM_VERSION"
    # Nothing is installed, so the package need not fit this host's Python.
    TMPDIR=$scratch python3 -m pip download --quiet --no-deps --ignore-requires-python --only-binary :all: \
        --dest "$scratch" "nemo-gym==$GYM_VERSION" >&2 ||
        die 1 "pip could not fetch it; copy Gym's responses_api_agents/stirrup_agent/containers/ to this host," \
            "and name its gdpval.def with --definition"
    python3 -m zipfile -e "$scratch"/*.whl "$scratch/gym"
    definition=$scratch/gym/responses_api_agents/stirrup_agent/containers/gdpval.def
    [[ $(definition_digest "$definition") == "$GYM_DEFINITION_SHA256" ]] ||
        die 1 "the package that pip fetched is not the published nemo-gym $GYM_VERSION; check pip's index settings"
}

write_labelled_definition() {
    local digest origin=custom
    digest=$(definition_digest "$definition")
    [[ $digest != "$GYM_DEFINITION_SHA256" ]] || origin=gym
    definition_text "$definition"
    printf '\n%%labels\n'
    printf '    nelcraft.%s %s\n' definition_sha256 "$digest" definition "$origin" gym "$GYM_VERSION"
}

run_builder() {
    cd "${definition%/*}/" || return
    # A site's default binds have no mount points yet in an image that is being built.
    unset {APPTAINER,SINGULARITY}_BIND{,PATH}
    # Without --force, the labels of a base image would win over ours.
    exec env "$(basename "${runtime^^}")_TMPDIR=$scratch" TMPDIR="$scratch" \
        "$runtime" build --force "$@" "$partial" "$scratch/labelled.def" >&2 9>&-
}

build() {
    partial=${image%/*}/.gdpval-sif.partial-$UID
    scratch=$(mktemp -d "$(absolute "${APPTAINER_TMPDIR:-${SINGULARITY_TMPDIR:-${TMPDIR:-/tmp}}}")/gdpval-sif.XXXXXX")
    [[ -n $definition ]] || fetch_gym_definition
    write_labelled_definition >"$scratch/labelled.def"
    say "building $image${fault:+, which $fault}"
    if ! interruptibly run_builder --fakeroot; then
        say "the build failed with --fakeroot; trying without"
        interruptibly run_builder ||
            die 1 "the build failed; see above. If this host forbids builds, build on another and copy the image"
    fi
    runs "$partial" || die 1 "the new image $fault"
    chmod a+r "$partial"
    mv -fT "$partial" "$image" || die 1 "cannot replace $image; ask its owner to remove it, or name another image"
}

clean_up() {
    set +e
    trap '' HUP INT PIPE TERM
    [[ -z $group ]] || end_group
    if [[ -n $scratch ]]; then
        chmod -R u+rwX "$scratch" 2>/dev/null
        rm -rf "$scratch"
    fi
    [[ -z $partial ]] || rm -f "$partial"
    [[ -z $lock ]] || rm -f "$lock" 2>/dev/null
}

main() {
    read_arguments "$@"
    finish_unless_build_is_due
    need_runtime
    if ! mkdir -p "${image%/*}/" || [[ ! -w ${image%/*}/ ]]; then
        die 1 "cannot write to ${image%/*}; name a folder of your own that the compute nodes share"
    fi

    trap clean_up EXIT
    trap 'exit 129' HUP
    trap 'exit 130' INT
    trap 'exit 141' PIPE
    trap 'exit 143' TERM
    take_lock
    finish_unless_build_is_due # another builder may have been first
    build
    printf '%s\n' "$image"
}

main "$@" </dev/null
