-- Clears a record's consumption and debts, and returns the time.
--
--   ARGV[2]  how long a home may remember what is cleared
--
-- The record stays, and with it the accounts, so that old reports are still
-- recognised. refunded_at makes homes lower their own copies, and reset_at
-- keeps them from restoring or reporting what came before.

r.used, r.carry, r.log, r.former, r.slower = 0, 0, {}, false, false
r.spender_boot, r.spender_incarnation, r.restored, r.gap_used = 0, 0, 0, 0
r.notice_at, r.notice_level, r.unnoticed = 0, 0, false
r.reset_at, r.refunded_at, r.updated = now, now, now
r.expires = max(r.expires, now + tonumber(ARGV[2]))
for _, a in ipairs(r.accounts) do
  a.lease, a.aside, a.returnable = max(a.lease, 0), 0, 0
end
save_record(KEYS[1], r)
return now
