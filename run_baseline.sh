#!/usr/bin/env bash
# Builds one layer's memories with one process per range and key, and waits for them all.
#
# Edit the defaults below, or set a variable in the environment, in lower or upper case.
# There, a list's entries are separated by commas:
#   MEMORY_TYPE=A-MEM RANGES="0 250,250 500" API_KEYS="$key1,$key2" ./run_baseline.sh
# Arguments go on to memory_construction.py. As shipped, it builds NaiveRAG on the bundled sample.
set -euo pipefail

memory_type=${memory_type:-${MEMORY_TYPE:-NaiveRAG}}
dataset_type=${dataset_type:-${DATASET_TYPE:-LongMemEval}}
dataset_path=${dataset_path:-${DATASET_PATH:-sample}}
config_path=${config_path:-${CONFIG_PATH:-}}
num_workers=${num_workers:-${NUM_WORKERS:-4}}
tokenizer_path=${tokenizer_path:-${TOKENIZER_PATH:-}}
layer=$(printf %s "$memory_type" | tr '[:upper:]' '[:lower:]' | tr -c '[:alnum:]_-' -)
log_dir=${log_dir:-${LOG_DIR:-${layer}_logs}}
token_cost_prefix=${token_cost_prefix:-${TOKEN_COST_PREFIX:-token_cost}}
pid_prefix=${pid_prefix:-${PID_PREFIX:-process}}

# Parallel lists; each may also be written as an array, such as ranges=("0 100" "100 200").
# One key or URL serves all ranges. With none, OPENAI_API_KEY and OPENAI_BASE_URL do.
# Any other URL gets only the key that is given here.
# A range without an end runs to the end of the dataset.
ranges=${ranges:-${RANGES:-0 1,1}}
api_keys=${api_keys:-${API_KEYS:-}}
base_urls=${base_urls:-${BASE_URLS:-}}

here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
python=${PYTHON:-python3}
if [[ -z ${PYTHON:-}${VIRTUAL_ENV:-}${CONDA_PREFIX:-} && -x $here/.venv/bin/python ]]; then
  python=$here/.venv/bin/python
fi

fail() {
  echo "Error: $1" >&2
  exit 2
}

IFS=, read -r -a range_list <<<"$(IFS=,; echo "${ranges[*]-}")"
IFS=, read -r -a key_list <<<"$(IFS=,; echo "${api_keys[*]-}")"
IFS=, read -r -a url_list <<<"$(IFS=,; echo "${base_urls[*]-}")"
((${#range_list[@]})) || fail "ranges is empty."
for count in ${#key_list[@]} ${#url_list[@]}; do
  ((count <= 1 || count == ${#range_list[@]})) ||
    fail "api_keys and base_urls need no entry, one, or one for each of ${#range_list[@]} ranges."
done
range_form='^ *[0-9]+( +[0-9]+)? *$'
for range in "${range_list[@]}"; do
  [[ $range =~ $range_form ]] || fail "'$range' is not a range such as \"0 100\"."
done

mkdir -p -- "$log_dir"
# Until every range has succeeded, --rerun resumes one rerun and does not pay for a range again.
rerun_id=$log_dir/${pid_prefix}_rerun.id
if [[ " $* " == *" --rerun "* ]]; then
  [[ -s $rerun_id ]] || echo "$(date +%s)-$$" >"$rerun_id"
  MEMTK_RERUN_ID=$(<"$rerun_id")
  export MEMTK_RERUN_ID
fi
pids=()
logs=()
trap 'kill "${pids[@]}" 2>/dev/null; wait; exit 130' INT TERM

for index in "${!range_list[@]}"; do
  read -r start end <<<"${range_list[index]}"
  name=$((index + 1))_${start}_${end:-end}
  key=${key_list[index]:-${key_list[0]:-}}
  url=${url_list[index]:-${url_list[0]:-}}
  logs+=("$log_dir/${pid_prefix}_$name.log")
  (
    # Keys travel in the environment: a command line is visible to every user of the machine.
    home=${OPENAI_BASE_URL:-${OPENAI_API_BASE:-https://api.openai.com/v1}}
    [[ -z $url || ${url%/} == "${home%/}" ]] || key=${key:-EMPTY}
    [[ -z $key ]] || export OPENAI_API_KEY=$key
    [[ -z $url ]] || export OPENAI_BASE_URL=$url OPENAI_API_BASE=$url
    exec "$python" "$here/memory_construction.py" \
      --memory-type "$memory_type" --dataset-type "$dataset_type" --dataset-path "$dataset_path" \
      --num-workers "$num_workers" --start-idx "$start" ${end:+--end-idx "$end"} \
      ${config_path:+--config-path "$config_path"} \
      ${tokenizer_path:+--tokenizer-path "$tokenizer_path"} \
      --token-cost-save-filename "${token_cost_prefix}_${layer}_$name" "$@"
  ) >"${logs[index]}" 2>&1 &
  pids+=($!)
  echo $! >"$log_dir/${pid_prefix}_$((index + 1)).pid"
  echo "Started $memory_type on range $start-${end:-end}, logging to ${logs[index]}"
done

status=0
for index in "${!pids[@]}"; do
  if wait "${pids[index]}"; then
    echo "Process $((index + 1)) finished."
  else
    status=$?
    echo "Process $((index + 1)) failed with status $status. The end of ${logs[index]}:" >&2
    tail -n 5 -- "${logs[index]}" >&2
  fi
done
((status)) || rm -f -- "$rerun_id"
exit $status
