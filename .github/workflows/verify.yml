# Evaluates one submission, with a job for each phase. `llm-verifier github` writes its caller.
# Jobs that run submitted code hold no secret, and jobs that hold a key run none. See docs/hosting.md.
name: Verify a submission

on:
  workflow_call:
    inputs:
      yukon_evaluation:
        description: The policies and fields to evaluate, as JSON. Empty means the config's.
        type: string
        default: ""
      yukon_accepted_results:
        description: Where to look up prior results, as JSON. Empty means nowhere.
        type: string
        default: ""
      verifier_repository:
        description: OWNER/NAME, as in the caller's `uses`.
        type: string
        required: true
      verifier_revision:
        description: The full commit, as in the caller's `uses`.
        type: string
        required: true
      root_dir:
        description: The challenge's directory in the caller's repository.
        type: string
        default: .
      config_path:
        description: The config, from root_dir.
        type: string
        default: verifier.json
      submission_path:
        description: The submission, from root_dir.
        type: string
        default: submission
      score_path:
        description: The score file's path in the artifact benchmark-score.
        type: string
        default: .yukon/score.json
      environment:
        description: A GitHub environment for the two review jobs.
        type: string
        default: ""
      base_url:
        description: The provider's address, if it is not the usual one.
        type: string
        default: ""
      max_cost:
        description: A ceiling in US dollars for each review job.
        type: string
        default: ""
    secrets:
      OPENAI_API_KEY:
        required: false
      AZURE_OPENAI_API_KEY:
        required: false
      ANTHROPIC_API_KEY:
        required: false
      GEMINI_API_KEY:
        required: false
      DEEPSEEK_API_KEY:
        required: false
      GROQ_API_KEY:
        required: false
      MISTRAL_API_KEY:
        required: false
      XAI_API_KEY:
        required: false
      OPENROUTER_API_KEY:
        required: false
      LLMV_COMPATIBLE_API_KEY:
        required: false
      LLMV_ESCALATION_SALT:
        description: Keeps solvers from predicting an escalation's draw.
        required: false
      VERIFIER_CHECKOUT_TOKEN:
        description: Reads the verifier's repository, if that is private.
        required: false

permissions: {}

defaults:
  run:
    shell: bash

jobs:
  intake:
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    permissions:
      contents: read
      id-token: write # to look up prior results
    outputs:
      intake_sha256: ${{ steps.intake.outputs.intake_sha256 }}
      wheels_sha256: ${{ steps.wheels.outputs.sha256 }}
    steps:
      - name: Check that this workflow was called at the pin
        env:
          # By way of JSON, because actionlint does not know these two properties of `job`.
          CALLED: ${{ fromJSON(toJSON(job)).workflow_repository }}@${{ fromJSON(toJSON(job)).workflow_sha }}
          REPOSITORY: ${{ inputs.verifier_repository }}
          REVISION: ${{ inputs.verifier_revision }}
        run: |
          if [[ ! $REVISION =~ ^[0-9a-f]{40}$ || ${CALLED,,} != "${REPOSITORY,,}@$REVISION" ]]; then
            echo "::error::Called at $CALLED, which is not the pin in the inputs. Run llm-verifier github again."
            exit 2
          fi
      - uses: actions/checkout@v7
        with:
          ref: ${{ github.sha }}
          path: candidate
          persist-credentials: false
      - uses: actions/checkout@v7
        with:
          repository: ${{ inputs.verifier_repository }}
          ref: ${{ inputs.verifier_revision }}
          token: ${{ secrets.VERIFIER_CHECKOUT_TOKEN || github.token }}
          path: tool
          persist-credentials: false
      - &python
        uses: actions/setup-python@v7
        with:
          python-version: "3.11" # for which .ci/constraints.txt was resolved
      - name: Pack the verifier and its pinned dependencies
        id: wheels
        run: |
          export PIP_CONSTRAINT="$PWD/tool/.ci/constraints.txt"
          export PIP_BUILD_CONSTRAINT="$PIP_CONSTRAINT"
          python -m pip wheel --quiet --only-binary :all: --wheel-dir packed ./tool
          tar -cf wheels.tar -C packed .
          echo "sha256=$(sha256sum wheels.tar | cut -d ' ' -f 1)" >>"$GITHUB_OUTPUT"
      - name: Install the verifier
        env:
          WHEELS_SHA256: ${{ steps.wheels.outputs.sha256 }}
        # Any job of a run can replace an artifact, but none can change another's outputs.
        # -P keeps whatever else came in the artifact off Python's path.
        run: &install |
          sha256sum --check <<<"$WHEELS_SHA256  wheels.tar"
          mkdir wheels
          tar -xf wheels.tar -C wheels
          python -P -m pip install --quiet --no-index --no-deps wheels/*.whl
      - name: Freeze the challenge and the submission
        id: intake
        env:
          YUKON_EVALUATION: ${{ inputs.yukon_evaluation }}
          YUKON_ACCEPTED_RESULTS: ${{ inputs.yukon_accepted_results }}
          LLMV_ESCALATION_SALT: ${{ secrets.LLMV_ESCALATION_SALT }}
          REVISION: ${{ inputs.verifier_revision }}
          ROOT_DIR: ${{ inputs.root_dir }}
          CONFIG_PATH: ${{ inputs.config_path }}
          SUBMISSION_PATH: ${{ inputs.submission_path }}
          SCORE_PATH: ${{ inputs.score_path }}
        run: |
          llm-verifier workflow-prepare --checkout candidate --candidate-revision "$GITHUB_SHA" \
            --verifier-checkout tool --verifier-revision "$REVISION" \
            --root-dir "$ROOT_DIR" --config "$CONFIG_PATH" --submission "$SUBMISSION_PATH" \
            --score-path "$SCORE_PATH" --run-id "$GITHUB_RUN_ID:$GITHUB_RUN_ATTEMPT" --out intake.json
      - uses: actions/upload-artifact@v7
        with: {name: llmv-wheels, path: wheels.tar, if-no-files-found: error, overwrite: true, retention-days: 7}
      - uses: actions/upload-artifact@v7
        with: {name: llmv-intake, path: intake.json, if-no-files-found: error, overwrite: true, retention-days: 7}

  experiments:
    needs: [intake]
    runs-on: ubuntu-24.04
    timeout-minutes: 25
    env: &from-intake
      LLMV_EXPECTED_INTAKE: ${{ needs.intake.outputs.intake_sha256 }}
      WHEELS_SHA256: ${{ needs.intake.outputs.wheels_sha256 }}
    steps:
      - *python
      # Each artifact gets a folder of its own, so that none can put a file in the place of another's.
      - &get-wheels
        uses: actions/download-artifact@v8
        with: {name: llmv-wheels, path: received}
      - &install-verifier
        name: Install the verifier
        working-directory: received
        run: *install
      - &get-intake
        uses: actions/download-artifact@v8
        with: {name: llmv-intake, path: intake}
      - name: Run the experiments and checks
        run: |
          llm-verifier prepare-runtime --intake intake/intake.json
          llm-verifier experiments --intake intake/intake.json --out initial.json
      - uses: actions/upload-artifact@v7
        with: {name: llmv-initial, path: initial.json, if-no-files-found: error, overwrite: true, retention-days: 7}

  review-initial:
    needs: [intake, experiments]
    runs-on: ubuntu-24.04
    timeout-minutes: 50
    environment: ${{ inputs.environment }}
    env: *from-intake
    outputs:
      kind: ${{ steps.review.outputs.kind }}
    steps:
      - *python
      - *get-wheels
      - *install-verifier
      - *get-intake
      - &get-initial
        uses: actions/download-artifact@v8
        with: {name: llmv-initial, path: initial}
      - name: Review
        id: review
        env: &for-judges
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}
          AZURE_OPENAI_API_KEY: ${{ secrets.AZURE_OPENAI_API_KEY }}
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
          GEMINI_API_KEY: ${{ secrets.GEMINI_API_KEY }}
          DEEPSEEK_API_KEY: ${{ secrets.DEEPSEEK_API_KEY }}
          GROQ_API_KEY: ${{ secrets.GROQ_API_KEY }}
          MISTRAL_API_KEY: ${{ secrets.MISTRAL_API_KEY }}
          XAI_API_KEY: ${{ secrets.XAI_API_KEY }}
          OPENROUTER_API_KEY: ${{ secrets.OPENROUTER_API_KEY }}
          LLMV_COMPATIBLE_API_KEY: ${{ secrets.LLMV_COMPATIBLE_API_KEY }}
          LLMV_ESCALATION_SALT: ${{ secrets.LLMV_ESCALATION_SALT }}
          LLMV_BASE_URL: ${{ inputs.base_url }}
          MAX_COST: ${{ inputs.max_cost }}
        run: |
          llm-verifier review-initial --intake intake/intake.json --initial initial/initial.json \
            --out review.json --failure-out failure.json ${MAX_COST:+--max-cost "$MAX_COST"}
      - uses: actions/upload-artifact@v7
        with: {name: llmv-initial-review, path: review.json, if-no-files-found: error, overwrite: true, retention-days: 7}
      # A review that succeeds leaves this file too, if an escalation that only records has failed.
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v7
        with: {name: llmv-initial-review-failure, path: failure.json, if-no-files-found: ignore, overwrite: true}

  followup:
    needs: [intake, review-initial]
    if: needs.review-initial.outputs.kind == 'followup'
    runs-on: ubuntu-24.04
    timeout-minutes: 25
    env: *from-intake
    steps:
      - *python
      - *get-wheels
      - *install-verifier
      - *get-intake
      - *get-initial
      - &get-initial-review
        uses: actions/download-artifact@v8
        with: {name: llmv-initial-review, path: initial-review}
      - name: Run what the review asked for
        run: |
          llm-verifier prepare-runtime --intake intake/intake.json --phase followup
          llm-verifier followup --intake intake/intake.json --initial initial/initial.json \
            --initial-review initial-review/review.json --out followup.json
      - uses: actions/upload-artifact@v7
        with: {name: llmv-followup, path: followup.json, if-no-files-found: error, overwrite: true, retention-days: 7}

  review-final:
    needs: [intake, followup]
    runs-on: ubuntu-24.04
    timeout-minutes: 50
    environment: ${{ inputs.environment }}
    env: *from-intake
    steps:
      - *python
      - *get-wheels
      - *install-verifier
      - *get-intake
      - *get-initial
      - *get-initial-review
      - uses: actions/download-artifact@v8
        with: {name: llmv-followup, path: followup}
      - name: Review
        env: *for-judges
        run: |
          llm-verifier review-final --intake intake/intake.json --initial initial/initial.json \
            --initial-review initial-review/review.json --followup followup/followup.json \
            --out review.json --failure-out failure.json ${MAX_COST:+--max-cost "$MAX_COST"}
      - uses: actions/upload-artifact@v7
        with: {name: llmv-final-review, path: review.json, if-no-files-found: error, overwrite: true, retention-days: 7}
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v7
        with: {name: llmv-final-review-failure, path: failure.json, if-no-files-found: ignore, overwrite: true}

  finalize:
    needs: [intake, review-initial, review-final]
    # A skipped review-final is fine only after a judgment.
    if: >-
      !cancelled() && needs.review-initial.result == 'success' &&
      (needs.review-initial.outputs.kind == 'judgment' || needs.review-final.result == 'success')
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    env: *from-intake
    steps:
      - *python
      - *get-wheels
      - *install-verifier
      - *get-intake
      - *get-initial
      - *get-initial-review
      - if: needs.review-initial.outputs.kind == 'followup'
        uses: actions/download-artifact@v8
        with: {name: llmv-followup, path: followup}
      - if: needs.review-initial.outputs.kind == 'followup'
        uses: actions/download-artifact@v8
        with: {name: llmv-final-review, path: final-review}
      - name: Check every phase, and write the score
        env:
          KIND: ${{ needs.review-initial.outputs.kind }}
          SCORE_PATH: ${{ inputs.score_path }}
          LLMV_ESCALATION_SALT: ${{ secrets.LLMV_ESCALATION_SALT }} # to check the draw
        run: |
          later=()
          if [[ $KIND == followup ]]; then
            later=(--followup followup/followup.json --final-review final-review/review.json)
          fi
          llm-verifier finalize --intake intake/intake.json --initial initial/initial.json \
            --initial-review initial-review/review.json "${later[@]}" \
            --score-dir score --score-path "$SCORE_PATH" \
            --dossier dossier/dossier.json --results results/accepted-results.json
      - uses: actions/upload-artifact@v7
        with: {name: verifier-dossier, path: dossier, if-no-files-found: error, overwrite: true}
      # After a rejection this holds only the receipt, or nothing if no prior results were looked up.
      - uses: actions/upload-artifact@v7
        with: {name: verifier-accepted-results, path: results, if-no-files-found: ignore, overwrite: true}
      # Last, so that there is no score without the rest.
      - uses: actions/upload-artifact@v7
        with:
          name: benchmark-score
          path: score
          include-hidden-files: true # .yukon
          if-no-files-found: error
          overwrite: true
