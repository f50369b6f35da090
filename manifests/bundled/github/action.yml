name: Set up sealrun
description: Installs the sealrun that lies beside this file, and puts the keys in place.
inputs:
  signing-key:
    description: The content of keys/signing.key.
    default: ""
  pool-key:
    description: The content of keys/pool.key.
    default: ""
runs:
  using: composite
  steps:
    - uses: actions/setup-python@v6
      with:
        python-version: "@PYTHON@"
    - name: Install
      shell: bash
      run: |
        python -m pip install --quiet --no-deps -r "$GITHUB_ACTION_PATH/requirements.txt" "$GITHUB_ACTION_PATH"/*.whl
        if ! command -v bwrap >/dev/null; then
          sudo apt-get update -q
          sudo apt-get install -qy bubblewrap
          sudo sysctl -qe kernel.apparmor_restrict_unprivileged_userns=0
        fi
    - name: Keys
      shell: bash
      env:
        SIGNING_KEY: ${{ inputs.signing-key }}
        POOL_KEY: ${{ inputs.pool-key }}
      run: |
        # Each job is a new clone, even on a runner that has seen the last.
        echo "XDG_STATE_HOME=$RUNNER_TEMP/state" >>"$GITHUB_ENV"
        umask 077
        [ -z "$SIGNING_KEY" ] || printenv SIGNING_KEY >keys/signing.key
        [ -z "$POOL_KEY" ] || printenv POOL_KEY >keys/pool.key
