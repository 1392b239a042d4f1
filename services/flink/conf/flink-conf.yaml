# Beam ignores --number_of_execution_retries for batch jobs, and without retries one lost worker fails the job.
restart-strategy.type: fixed-delay
restart-strategy.fixed-delay.attempts: 6
restart-strategy.fixed-delay.delay: 5 s
